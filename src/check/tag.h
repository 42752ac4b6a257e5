/* A device of any type as a file spells it, such as "cuda:1" or "mps". */
#ifndef ML_CHECK_TAG_H
#define ML_CHECK_TAG_H

#include <maploc/maploc.h>

typedef struct ml_tag {
    char text[64];
} ml_tag;

/* From torch.device's arguments; a negative index means none. False where it would refuse them. */
bool ml_tag_make(const char *text, size_t length, int64_t index, ml_tag *tag);

/* Whether the tag is `type`, with any index or none. */
bool ml_tag_has_type(const char *tag, const char *type);

/* Whether it has one of PyTorch's own types, or one that a vendor registers. */
bool ml_tag_is_known(const char *tag);

/* For a string that may be anything: false unless it spells a device of a known type. */
bool ml_tag_of_string(const char *text, size_t length, ml_tag *tag);

#endif
