#include "format/wrapper.h"

#include "base/checked.h"
#include "base/span.h"
#include "catalog/walk.h"
#include "format/refusal.h"

#include <string.h>

enum {
    MOST_NAME_BYTES = 200,
    LEGACY_MAGIC_WITHIN = 32,
    SIGNS_WITHIN = 64 * ML_KIB
};

typedef struct search {
    ml_limits *limits;
    const maploc_value *found;
    bool has_more;
    char word[4 * MOST_NAME_BYTES + 1]; /* its name, to stand between a shell's single quotes */
} search;

/* A zip archive of PyTorch's, a legacy file, a pickle of tensors, or safetensors. */
static bool looks_like_checkpoint(const char *bytes, size_t nbytes) {
    if (nbytes < LEGACY_MAGIC_WITHIN) return false;
    ml_span head = {bytes, LEGACY_MAGIC_WITHIN}, near = {bytes, ml_min(nbytes, SIGNS_WITHIN)};
    if (memcmp(bytes, "PK\3\4", 4) == 0)
        return ml_span_contains(near, "data.pkl") || ml_span_contains(near, "data/0");
    if (bytes[0] == '\x80' &&
        (ml_span_contains(head, ML_LEGACY_MAGIC) || ml_span_contains(near, "_load_from_bytes")))
        return true;
    return memcmp(bytes + 4, "\0\0\0\0{", 5) == 0 && ml_span_contains(near, "\"data_offsets\"");
}

static maploc_status look_at(const ml_visit *visit, void *user, maploc_error *error) {
    search *in = user;
    const maploc_value *value = visit->value;
    if (value->type != MAPLOC_VALUE_BYTES || visit->is_key || value == in->found) return MAPLOC_OK;
    /* A pickle can refer to one long value many times, so each search counts. */
    ML_TRY(ml_limit_spend(in->limits, ML_LIMIT_VALUES, ml_min(value->length, SIGNS_WITHIN) / 64,
                          error));
    if (!looks_like_checkpoint(value->text, value->length)) return MAPLOC_OK;
    in->has_more = in->found != NULL;
    if (in->found) return MAPLOC_OK;
    in->found = value;
    char *end = in->word;
    for (const char *at = visit->name; *at && at < visit->name + MOST_NAME_BYTES; at++)
        end = *at == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, at, 1);
    return MAPLOC_OK;
}

maploc_status ml_judge_tensorless(ml_reading *reading, ml_contents *contents, maploc_error *error) {
    search in = {.limits = &reading->limits};
    ML_TRY(ml_walk_values(contents->root, look_at, &in, error));
    if (!in.found)
        return ml_refuse(
            error, "this is a plain Python pickle with no PyTorch tensor in it; load it in "
                   "Python, make tensors of any NumPy arrays, and write them with torch.save");
    contents->unloadable = ml_arena_format(
        reading->arena,
        "this is a plain Python pickle that holds a checkpoint as bytes%s; write that out with "
        "`maploc get FILE '%s' --raw > OUT` (or maploc_index_get), and open OUT",
        in.has_more ? ", and others after it" : "", in.word);
    return contents->unloadable ? MAPLOC_OK : ml_fail_memory(error);
}
