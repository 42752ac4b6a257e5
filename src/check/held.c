#include "check/held.h"

#include "base/checked.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The search calls itself for a held checkpoint, and a file must not choose how deep. */
#define MOST_NESTING 3

#define SHORTEST_CHECKPOINT 16

#define TAKE_IT_OUT                                                                                \
    "A remap cannot rewrite it there: in Python, write what that value holds to a file, remap "    \
    "that, and save it in the value's place"

static maploc_status is_fresh(ml_table *seen, const maploc_value *value, bool *fresh,
                              maploc_error *error) {
    /* The key is the address of the value's contents. The table borrows its keys, so this points
     * at the field that holds that address, which lasts as long as the catalog. */
    const void *key = &value->text;
    if (value->type == MAPLOC_VALUE_ARRAY || value->type == MAPLOC_VALUE_TENSOR)
        key = &value->array;
    size_t count = seen->count, number = ml_table_add(seen, key, sizeof(void *), count);
    *fresh = number == count;
    return number == ML_NOT_FOUND ? ml_fail_memory(error) : MAPLOC_OK;
}

/* ---- Source ---- */

/* After the "cuda" of device(type='cuda', index=1) or device("cuda", 1); else -1. */
static int64_t index_after(ml_code_scanner ahead) {
    if (!ml_span_is(ml_code_token(&ahead), ",")) return -1;
    ml_span token = ml_code_token(&ahead);
    if (ml_span_is(token, "index") && ml_span_is(ml_code_token(&ahead), "="))
        token = ml_code_token(&ahead);
    return ml_code_number(token);
}

/* Python has more ways to name a device than TorchScript, so every string that spells one counts.
 */
static bool read_source_use(ml_code_scanner *scanner, ml_span token, ml_use *use) {
    if (ml_code_is_string(token) && token.length >= 2) {
        use->how = ML_CODE_LITERAL;
        ml_span text = ml_code_unquoted(token);
        if (!ml_tag_of_string(text.start, text.length, &use->device)) return false;
        if (!strchr(use->device.text, ':'))
            ml_tag_make(text.start, text.length, index_after(*scanner), &use->device);
        return true;
    }
    if (!ml_code_is_word(token) || !ml_span_is(ml_code_peek(scanner), "(")) return false;
    /* x.cuda() is torch.cuda(x), and torch.ops.quantized.add is ops.quantized.add. */
    char name[120];
    const char *last = memrchr(token.start, '.', token.length);
    ml_code_site site = {0};
    if (!last) return false;
    snprintf(name, sizeof name, "torch%.*s",
             (int)ml_min((size_t)(token.start + token.length - last), 100), last);
    if (ml_span_starts_with(token, "torch.ops.")) token = ml_span_after(token, strlen("torch."));
    if (!ml_operator_site(token, &site) && !ml_operator_site(ml_span_of(name), &site)) return false;
    use->how = site.use;
    use->device = site.device;
    return true;
}

static maploc_status search_source(const ml_search *in, const ml_visit *visit, ml_span text,
                                   maploc_error *error) {
    bool is_run = visit->class_name && strstr(visit->class_name, "GraphModule");
    ml_code_scanner scanner = ml_code_scan(text.start, text.length);
    ml_use use = {.may_be_idle = !is_run,
                  .way_out = "A remap leaves source as it is: generate it again with the device of "
                             "an input or a weight in that place"};
    for (ml_span token; (token = ml_code_token(&scanner)).length;) {
        if (!read_source_use(&scanner, token, &use)) continue;
        bool literal = use.how == ML_CODE_LITERAL;
        if (literal) token = ml_span_of(use.device.text);
        ml_use_in_value(visit, MAPLOC_FINDING_NESTED_DEVICE, &use,
                        "holds source whose line %zu %s %.*s%s", scanner.line,
                        literal ? "names" : "calls", (int)ml_min(token.length, 100), token.start,
                        literal ? "" : "()");
        ML_TRY(ml_search_pass_on(in, &use, NULL, error));
    }
    return MAPLOC_OK;
}

static bool defines_function(ml_span text) {
    return ml_span_starts_with(text, "def ") || ml_span_contains(text, "\ndef ") ||
           ml_span_contains(text, "  def ") || ml_span_contains(text, "\tdef ");
}

/* ---- Checkpoints ---- */

/* A zip archive, or a pickle of protocol 2 to 5. */
static bool starts_like_checkpoint(const char *head) {
    return memcmp(head, "PK\3\4", 4) == 0 || (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5);
}

/* For bytes that cannot be opened: whether they are PyTorch's all the same. */
static bool may_name_devices(ml_span bytes) {
    return ml_span_contains(bytes, "data.pkl") || ml_span_contains(bytes, "archive_format") ||
           ml_span_contains(bytes, "serialized_exported_program") ||
           ml_span_contains(bytes, "ctorch") || ml_span_contains(bytes, "\5torch") ||
           ml_span_contains(bytes, "torch._utils");
}

/* One use for each device that the held checkpoint's tensors were saved on. */
static maploc_status search_storages(const ml_search *in, const ml_visit *visit,
                                     maploc_error *error) {
    const ml_catalog *catalog = in->index->catalog;
    ml_table tags = {0};
    maploc_status status = MAPLOC_OK;
    for (size_t i = 0; status == MAPLOC_OK && i < catalog->storages.count; i++) {
        const char *tag = catalog->storages.items[i].saved;
        size_t first = ml_table_add(&tags, tag, strlen(tag), i);
        if (first == ML_NOT_FOUND) status = ml_fail_memory(error);
        ml_tag device;
        if (first != i || strcmp(tag, "meta") == 0 || !ml_tag_make(tag, strlen(tag), -1, &device))
            continue;
        ml_use use = {.how = ML_CODE_LITERAL, .device = device};
        ml_use_in_value(visit, MAPLOC_FINDING_NESTED_DEVICE, &use, "%s", "");
        snprintf(use.statement, sizeof use.statement, "tensors are saved on %s", device.text);
        status = ml_search_pass_on(in, &use, NULL, error);
    }
    ml_table_free(&tags);
    return status;
}

static maploc_status search_inside(const ml_search *outer, const ml_visit *visit,
                                   const maploc_index *held, bool rewritable, maploc_error *error) {
    char holder[500];
    snprintf(holder, sizeof holder, "%.250s\"%.200s\" holds a checkpoint, in which ",
             outer->holder ? outer->holder : "", visit->name);
    ml_script script;
    ml_search in = *outer;
    in.index = held;
    in.script = &script;
    in.offer = NULL;
    in.nesting++;
    in.holder = holder;
    if (!rewritable && !in.way_out) in.way_out = TAKE_IT_OUT;
    maploc_status status = ml_script_read(held, in.options, in.limits, &script, error);
    if (status == MAPLOC_OK) status = search_storages(&in, visit, error);
    if (status == MAPLOC_OK) status = ml_search_code(&in, error);
    if (status == MAPLOC_OK) status = ml_search_values(&in, error);
    ml_script_free(&script);
    return status;
}

static maploc_status name_unread(const ml_search *in, const ml_visit *visit, const char *reason,
                                 maploc_error *error) {
    ml_use use = {.how = ML_CODE_UNREAD};
    ml_use_in_value(visit, MAPLOC_FINDING_NESTED_DEVICE, &use,
                    "holds what looks like a checkpoint, whose devices cannot be seen (%.300s)",
                    reason);
    return ml_search_pass_on(in, &use, NULL, error);
}

static maploc_status search_checkpoint(const ml_search *in, const ml_visit *visit, ml_span bytes,
                                       maploc_error *error) {
    if (in->nesting >= MOST_NESTING)
        return may_name_devices(bytes) ? name_unread(in, visit, "it lies too deep", error)
                                       : MAPLOC_OK;
    ml_source *source;
    maploc_index *held;
    maploc_error reason;
    ml_error_clear(&reason);
    ML_TRY(ml_source_open_memory(bytes.start, bytes.length, "that value", &source, error));
    maploc_status status = ml_index_open(source, NULL, in->options, &held, &reason);
    if (status == MAPLOC_ERROR_OUT_OF_MEMORY) return ml_fail_memory(error);
    if (status != MAPLOC_OK)
        return may_name_devices(bytes) ? name_unread(in, visit, reason.message, error) : MAPLOC_OK;

    /* NumPy's values note their length apart from their bytes. */
    bool rewritable = visit->value->type == MAPLOC_VALUE_BYTES &&
                      held->format->rewrite != ML_REWRITE_NONE &&
                      !(visit->class_name && ml_starts_with(visit->class_name, "numpy."));
    bool dealt_with = false;
    if (rewritable && in->offer) status = in->offer(visit, held, in->user, &dealt_with, error);
    if (status == MAPLOC_OK && !dealt_with)
        status = search_inside(in, visit, held, rewritable && !in->offer, error);
    ml_index_release(held);
    return status;
}

/* Of a weight, only the first bytes are read. */
static maploc_status search_tensor(const ml_search *in, const ml_visit *visit,
                                   ml_record_reader *reader, maploc_error *error) {
    const ml_saved_tensor *tensor = visit->value->tensor;
    const ml_record *record = &in->index->catalog->storages.items[tensor->storage].record;
    uint64_t offset = (uint64_t)tensor->offset, size = (uint64_t)tensor->shape[0];
    if (!record->source || offset > record->size || size > record->size - offset) return MAPLOC_OK;
    char head[4];
    if (record->compressed)
        ML_TRY(ml_limit_spend(in->limits, ML_LIMIT_INFLATED_BYTES, offset, error));
    ML_TRY(ml_record_read(reader, record, head, sizeof head, offset, error));
    if (!starts_like_checkpoint(head)) return MAPLOC_OK;
    ML_TRY(ml_limit_spend(in->limits, ML_LIMIT_PICKLE_BYTES, size, error));
    char *bytes = malloc((size_t)size);
    if (!bytes) return ml_fail_memory(error);
    maploc_status status = ml_record_read(reader, record, bytes, (size_t)size, offset, error);
    if (status == MAPLOC_OK)
        status = search_checkpoint(in, visit, (ml_span){bytes, (size_t)size}, error);
    free(bytes);
    return status;
}

static bool is_run_of_bytes(maploc_dtype dtype, size_t ndim, const int64_t *shape,
                            const int64_t *stride) {
    return (dtype == MAPLOC_UINT8 || dtype == MAPLOC_INT8) && ndim == 1 &&
           shape[0] >= SHORTEST_CHECKPOINT && (!stride || stride[0] == 1);
}

/* The bytes of a value that may hold something; a tensor's are not in memory. */
static bool may_hold(const maploc_value *value, ml_span *bytes) {
    const maploc_tensor *array = value->array;
    const ml_saved_tensor *tensor = value->tensor;
    *bytes = (ml_span){value->text, value->length};
    switch (value->type) {
    case MAPLOC_VALUE_STRING:
    case MAPLOC_VALUE_BYTES: return value->length >= SHORTEST_CHECKPOINT;
    case MAPLOC_VALUE_ARRAY:
        *bytes = (ml_span){array->data, array->nbytes};
        return is_run_of_bytes(array->dtype, array->ndim, array->shape, array->stride);
    case MAPLOC_VALUE_TENSOR:
        return is_run_of_bytes(tensor->dtype, tensor->ndim, tensor->shape, tensor->stride);
    default: return false;
    }
}

maploc_status ml_search_held(const ml_search *in, ml_table *seen, const ml_visit *visit,
                             maploc_error *error) {
    ml_span bytes;
    bool fresh;
    if (visit->is_key || !may_hold(visit->value, &bytes)) return MAPLOC_OK;
    ML_TRY(is_fresh(seen, visit->value, &fresh, error));
    if (!fresh) return MAPLOC_OK;
    if (visit->value->type == MAPLOC_VALUE_STRING) {
        /* Python 2 has no other type for bytes, and they have been read as text. */
        if (ml_span_starts_with(bytes, "PK\3\4") && may_name_devices(bytes))
            return name_unread(in, visit, "it is held as text", error);
        return defines_function(bytes) ? search_source(in, visit, bytes, error) : MAPLOC_OK;
    }
    if (visit->value->type == MAPLOC_VALUE_TENSOR) {
        ml_record_reader reader = {0};
        maploc_status status = search_tensor(in, visit, &reader, error);
        ml_record_reader_free(&reader);
        return status;
    }
    if (!starts_like_checkpoint(bytes.start)) return MAPLOC_OK;
    ML_TRY(ml_limit_spend(in->limits, ML_LIMIT_PICKLE_BYTES, bytes.length, error));
    return search_checkpoint(in, visit, bytes, error);
}
