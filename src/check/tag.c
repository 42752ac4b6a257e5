#include "check/tag.h"

#include "base/checked.h"
#include "base/device_name.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool ml_tag_make(const char *text, size_t length, int64_t index, ml_tag *tag) {
    if (length >= sizeof tag->text - sizeof ":9223372036854775807" || memchr(text, 0, length))
        return false;
    memcpy(tag->text, text, length);
    tag->text[length] = '\0';
    if (index >= 0) snprintf(tag->text + length, sizeof tag->text - length, ":%" PRId64, index);
    size_t type_length;
    int32_t parsed_index;
    return ml_tag_split(tag->text, &type_length, &parsed_index);
}

bool ml_tag_has_type(const char *tag, const char *type) {
    size_t length = strlen(type);
    return strncmp(tag, type, length) == 0 && (tag[length] == '\0' || tag[length] == ':');
}

bool ml_tag_is_known(const char *tag) {
    static const char *const types[] = {"cpu",    "cuda", "meta", "mps",  "xpu",          "xla",
                                        "hpu",    "hip",  "ipu",  "mtia", "maia",         "lazy",
                                        "vulkan", "npu",  "mlu",  "musa", "privateuseone"};
    for (size_t i = 0; i < ML_COUNT_OF(types); i++)
        if (ml_tag_has_type(tag, types[i])) return true;
    return false;
}

bool ml_tag_of_string(const char *text, size_t length, ml_tag *tag) {
    return ml_tag_make(text, length, -1, tag) && ml_tag_is_known(tag->text);
}
