/* That the shards cover the tensor exactly once is proved without visiting its elements, or
 * comparing every pair of shards.
 *
 * Give each position x along dimension d a secret number h(d, x), and a box the weight
 *
 *     the product over d of h(d, end) - h(d, start), modulo a prime.
 *
 * Cutting a box in two splits its weight, so a box weighs the sum of its elements, whose weights
 * are random. So the shards' weights add up to a region's only if they cover it exactly once, but
 * for a chance near 2^-55 that a file cannot steer. Halving a region that fails leads to one bad
 * element, which the error names. */
#include "format/distributed/whole.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"

#include <stdlib.h>
#include <string.h>

#define PRIME (((uint64_t)1 << 61) - 1)

__extension__ typedef unsigned __int128 wide;

/* A box of the whole tensor, against which the shards are weighed. */
typedef struct region {
    const ml_whole *whole;
    ml_table secret; /* only its hash is used */
    int64_t *start, *end;
} region;

maploc_status ml_whole_add(ml_whole *whole, const ml_saved_shard *shard, maploc_error *error) {
    const ml_saved_tensor *view = &shard->view;
    if (view->dtype != whole->dtype || view->ndim != whole->ndim || view->quantization)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "tensor \"%.300s\" is %s %s, but its shard in %.200s is %s %s; take all "
                       "files from one save",
                       whole->name, maploc_dtype_name(whole->dtype),
                       ml_lengths_name(whole->ndim, whole->shape).text, shard->file,
                       maploc_dtype_name(view->dtype),
                       ml_lengths_name(view->ndim, view->shape).text);
    for (size_t i = 0; i < view->ndim; i++)
        if (view->shape[i] == 0) return MAPLOC_OK;
    return ML_PUSH(&whole->shards, *shard) ? MAPLOC_OK : ml_fail_memory(error);
}

static maploc_status check_inside(const ml_whole *whole, const ml_saved_shard *shard,
                                  maploc_error *error) {
    for (size_t i = 0; i < whole->ndim; i++)
        if (!ml_within((uint64_t)shard->start[i], (uint64_t)shard->view.shape[i],
                       (uint64_t)whole->shape[i]))
            return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                           "tensor \"%.300s\" is %s, and its shard %s at %s in %.200s reaches "
                           "outside it; take all files from one save",
                           whole->name, ml_lengths_name(whole->ndim, whole->shape).text,
                           ml_lengths_name(whole->ndim, shard->view.shape).text,
                           ml_lengths_name(whole->ndim, shard->start).text, shard->file);
    return MAPLOC_OK;
}

/* ---- Replicas ---- */

static int compare_boxes(const ml_saved_shard *a, const ml_saved_shard *b) {
    for (size_t i = 0; i < a->view.ndim; i++) {
        int order = ml_order((uint64_t)a->start[i], (uint64_t)b->start[i]);
        if (!order) order = ml_order((uint64_t)a->view.shape[i], (uint64_t)b->view.shape[i]);
        if (order) return order;
    }
    return 0;
}

/* Storages are numbered as they are read, so the first rank's replica comes first. */
static int by_box(const void *left, const void *right) {
    const ml_saved_shard *a = left, *b = right;
    int order = compare_boxes(a, b);
    return order ? order : ml_order(a->view.storage, b->view.storage);
}

static void drop_replicas(ml_whole *whole) {
    ml_saved_shard *shards = whole->shards.items;
    if (whole->shards.count < 2) return;
    qsort(shards, whole->shards.count, sizeof *shards, by_box);
    size_t kept = 1;
    for (size_t i = 1; i < whole->shards.count; i++)
        if (compare_boxes(&shards[kept - 1], &shards[i]) != 0) shards[kept++] = shards[i];
    whole->shards.count = kept;
}

/* ---- Coverage ---- */

static uint64_t height(const region *in, size_t dim, int64_t position) {
    const uint64_t key[] = {dim, (uint64_t)position};
    return ml_table_hash(&in->secret, key, sizeof key) % PRIME;
}

/* Of the part of a box that lies in the region. */
static uint64_t weight(const region *in, const int64_t *start, const int64_t *shape) {
    uint64_t product = 1;
    for (size_t i = 0; i < in->whole->ndim; i++) {
        int64_t first = start && start[i] > in->start[i] ? start[i] : in->start[i];
        int64_t end = start && start[i] + shape[i] < in->end[i] ? start[i] + shape[i] : in->end[i];
        if (first >= end) return 0;
        uint64_t factor = height(in, i, end) + PRIME - height(in, i, first);
        product = (uint64_t)((wide)product * factor % PRIME);
    }
    return product;
}

static bool is_covered_once(const region *in) {
    uint64_t sum = 0;
    for (size_t i = 0; i < in->whole->shards.count; i++) {
        const ml_saved_shard *shard = &in->whole->shards.items[i];
        sum = (sum + weight(in, shard->start, shard->view.shape)) % PRIME;
    }
    return sum == weight(in, NULL, NULL);
}

static void narrow_to_bad_element(region *in) {
    for (size_t i = 0; i < in->whole->ndim; i++)
        while (in->end[i] - in->start[i] > 1) {
            int64_t end = in->end[i], middle = in->start[i] + (end - in->start[i]) / 2;
            in->end[i] = middle;
            if (!is_covered_once(in)) continue;
            in->start[i] = middle;
            in->end[i] = end;
        }
}

static maploc_status refuse_coverage(region *in, const char *if_gap, maploc_error *error) {
    const ml_whole *whole = in->whole;
    narrow_to_bad_element(in);
    const char *files[2];
    size_t count = 0;
    for (size_t i = 0; i < whole->shards.count && count < 2; i++) {
        const ml_saved_shard *shard = &whole->shards.items[i];
        if (weight(in, shard->start, shard->view.shape)) files[count++] = shard->file;
    }
    ml_shape_text element = ml_lengths_name(whole->ndim, in->start);
    if (count == 2)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the shards of tensor \"%.300s\" overlap: its element %s is in %.200s and "
                       "in %.200s; take all files from one save",
                       whole->name, element.text, files[0], files[1]);
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "tensor \"%.300s\" %s has a gap: no shard holds its element %s; %s", whole->name,
                   ml_lengths_name(whole->ndim, whole->shape).text, element.text, if_gap);
}

static maploc_status check_coverage(const ml_whole *whole, const char *if_gap,
                                    maploc_error *error) {
    region in = {.whole = whole, .start = calloc(2 * whole->ndim + 1, sizeof(int64_t))};
    maploc_status status = MAPLOC_OK;
    if (in.start && ml_table_reserve(&in.secret, 1)) {
        in.end = in.start + whole->ndim;
        for (size_t i = 0; i < whole->ndim; i++) in.end[i] = whole->shape[i];
        if (!is_covered_once(&in)) status = refuse_coverage(&in, if_gap, error);
    } else {
        status = ml_fail_memory(error);
    }
    ml_table_free(&in.secret);
    free(in.start);
    return status;
}

/* ---- The value ---- */

static maploc_status measure(const ml_whole *whole, uint64_t *nbytes, maploc_error *error) {
    ml_dtype_kind kind = ml_dtype_kind_of(whole->dtype);
    if (kind == ML_KIND_QUANTIZED)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "tensor \"%.300s\" is %s, whose shards each have a scale of their own; "
                       "dequantize it before it is saved",
                       whole->name, maploc_dtype_name(whole->dtype));
    *nbytes = maploc_dtype_size(whole->dtype);
    for (size_t i = 0; i < whole->ndim; i++)
        if (whole->shape[i] < 0 || !ml_multiply(*nbytes, (uint64_t)whole->shape[i], nbytes) ||
            *nbytes > INT64_MAX)
            return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                           "tensor \"%.300s\" has a negative or impossibly large shape; the file "
                           "is damaged, so download or save it again",
                           whole->name);
    return MAPLOC_OK;
}

/* It takes the device of its first shard. */
static void describe_storage(const ml_catalog *catalog, const ml_whole *whole,
                             ml_storage *storage) {
    storage->assembled = storage->shards_have_crcs = whole->shards.count > 0;
    for (size_t i = 0; i < whole->shards.count; i++) {
        const ml_storage *own = &catalog->storages.items[whole->shards.items[i].view.storage];
        if (i == 0 || ml_saved_on_meta(own)) storage->saved = own->saved;
        if (ml_saved_on_meta(own)) {
            storage->assembled = storage->shards_have_crcs = false;
            return;
        }
        storage->shards_have_crcs &= own->record.crc || own->record.chunk;
    }
}

maploc_status ml_whole_finish(ml_reading *reading, ml_whole *whole, const char *if_gap,
                              maploc_value **value, maploc_error *error) {
    ml_storage storage = {.saved = "cpu", .dtype = whole->dtype};
    ML_TRY(measure(whole, &storage.record.size, error));
    for (size_t i = 0; i < whole->shards.count; i++)
        ML_TRY(check_inside(whole, &whole->shards.items[i], error));
    drop_replicas(whole);
    ML_TRY(check_coverage(whole, if_gap, error));
    describe_storage(reading->catalog, whole, &storage);
    ml_saved_tensor tensor = {.dtype = whole->dtype, .ndim = whole->ndim, .shape = whole->shape};
    if (storage.assembled) {
        tensor.shard_count = whole->shards.count;
        tensor.shards = ml_arena_copy(reading->arena, whole->shards.items,
                                      whole->shards.count * sizeof *tensor.shards);
        if (!tensor.shards) return ml_fail_memory(error);
    }
    ML_TRY(ml_reading_add_storage(reading, &storage, &tensor.storage, error));
    return ml_reading_add_tensor(reading, &tensor, value, error);
}
