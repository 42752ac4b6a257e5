#include "transfer/chunk_opener.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/vector.h"
#include "transfer/callback.h"
#include "transfer/workspace.h"

#include <stdlib.h>
#include <string.h>

enum {
    END_BYTES = 1024, /* mostly holds what torch.save puts before the elements, or after them */
    BATCH = 4096,     /* chunks whose ends are in memory at once */
    ERRANDS_PER_THREAD = 16,
    MOST_THREADS = 256,
    PAUSE_NANOSECONDS = 250000 /* between two looks at the other threads */
};

#define LARGEST_KEPT_CHUNK (256 * ML_KIB)
/* Opening a zstd chunk reads 129 KiB, which the load fetches again unless the chunk is kept. Above
 * this size that is well under a tenth of it. */
#define LARGEST_KEPT_ZSTD_CHUNK (2 * ML_MIB)
#define MOST_KEPT_BYTES (32 * ML_MIB)
#define LARGEST_SPAN (4 * ML_MIB)

/* One read: of the ends of neighbouring chunks, or of whole ones. */
typedef struct span {
    const ml_record *record; /* the first that it is for */
    uint64_t start, end;
    bool kept; /* until the load ends, which takes the elements from here */
    unsigned char *bytes;
    ml_source *memory; /* of one that is kept */
} span;

/* A chunk, and where its ends have been read to. */
typedef struct visit {
    ml_wanted_chunk *wanted;
    size_t head, tail; /* positions among the spans */
    size_t head_bytes, tail_bytes;
} visit;

typedef struct kept_source {
    ml_attachment attachment;
    ml_source *source;
} kept_source;

typedef struct opener opener;

/* What a thread takes at a time: to read one span, or to open one chunk. */
typedef maploc_status (*errand_fn)(opener *o, size_t position, const ml_stop *stop,
                                   maploc_error *error);

struct opener {
    const maploc_options *options;
    maploc_workspace *workspace;
    ml_arena *arena, scratch;
    uint64_t kept_bytes;
    uint64_t used_bytes, reported_at; /* for the progress callback */
    visit *batch;
    ML_VECTOR(span) spans;

    errand_fn errand;
    size_t errand_count;
    atomic_size_t next_errand, others_done;
    atomic_bool failed;
    maploc_error *error; /* the first */
};

/* ---- Threads ---- */

static bool has_failed(void *argument) {
    return atomic_load(&((opener *)argument)->failed);
}

static void fail(opener *o, const maploc_error *error) {
    if (!atomic_exchange(&o->failed, true)) *o->error = *error;
}

/* No elements arrive here, so the progress callback is called only to let it cancel. */
static bool should_caller_stop(void *argument) {
    opener *o = argument;
    if (o->options->progress && !has_failed(o) &&
        ml_milliseconds_now() - o->reported_at >= ML_REPEAT_MILLISECONDS) {
        maploc_error error;
        if (ml_call_progress(o->options, 0, ml_max(o->used_bytes, 1), &error) != MAPLOC_OK)
            fail(o, &error);
        o->reported_at = ml_milliseconds_now();
    }
    return has_failed(o);
}

static void take_errands(opener *o, const ml_stop *stop) {
    maploc_error error;
    ml_error_clear(&error);
    for (size_t next; !ml_stop_is_requested(stop) &&
                      (next = atomic_fetch_add(&o->next_errand, 1)) < o->errand_count;)
        if (o->errand(o, next, stop, &error) != MAPLOC_OK) fail(o, &error);
}

static void help(void *argument) {
    opener *o = argument;
    take_errands(o, &(ml_stop){has_failed, o});
    o->others_done++;
}

/* With `all_read` each errand reads its source; without, it mostly parses what is in memory. */
static size_t threads_for(const opener *o, size_t errand_count, bool all_read) {
    size_t given = o->options->threads ? o->options->threads : o->workspace->threads;
    size_t preferred = all_read ? o->batch->wanted->record->source->concurrency : 0;
    if (preferred) return ml_min(ml_min(given ? given : preferred, MOST_THREADS), errand_count);
    size_t worth = all_read && o->batch->wanted->record->zstd ? errand_count
                                                              : errand_count / ERRANDS_PER_THREAD;
    return worth <= 1 ? 1 : ml_min(given ? given : ml_default_threads(), worth);
}

static maploc_status run_errands(opener *o, errand_fn errand, size_t count, bool all_read) {
    if (count == 0) return MAPLOC_OK;
    o->errand = errand;
    o->errand_count = count;
    o->next_errand = 0;
    o->others_done = 0;
    size_t others = threads_for(o, count, all_read) - 1, started = 0;
    ml_pool_call *calls = ML_NEW(&o->scratch, ml_pool_call, others);
    if (!calls) return ml_fail_memory(o->error);
    maploc_error error;
    while (started < others && !has_failed(o)) {
        calls[started] = (ml_pool_call){.run = help, .argument = o};
        if (ml_pool_start(&o->workspace->pool, &calls[started], &error) == MAPLOC_OK)
            started++;
        else
            fail(o, &error);
    }
    take_errands(o, &(ml_stop){should_caller_stop, o});
    while (o->options->progress && o->others_done < started && !should_caller_stop(o))
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
    for (size_t i = 0; i < started; i++) ml_pool_wait(&o->workspace->pool, &calls[i]);
    return has_failed(o) ? o->error->code : MAPLOC_OK;
}

/* ---- Choosing the reads ---- */

static bool add_span(opener *o, const ml_record *record, uint64_t start, uint64_t nbytes, bool kept,
                     size_t *position) {
    span *last = o->spans.count ? &o->spans.items[o->spans.count - 1] : NULL;
    if (last && last->record->source == record->source && last->end == start &&
        last->kept == kept && last->end - last->start < LARGEST_SPAN)
        last->end += nbytes;
    else if (!ML_PUSH(&o->spans, (span){record, start, start + nbytes, .kept = kept}))
        return false;
    *position = o->spans.count - 1;
    return true;
}

static bool is_worth_keeping(const opener *o, const ml_wanted_chunk *wanted) {
    const ml_record *record = wanted->record;
    uint64_t largest = record->zstd ? LARGEST_KEPT_ZSTD_CHUNK : LARGEST_KEPT_CHUNK;
    return record->source->read_bytes > 0 && record->stored_size <= largest &&
           o->kept_bytes + record->stored_size <= MOST_KEPT_BYTES &&
           (record->zstd || record->size <= ml_add_saturating(wanted->used_bytes, 2 * END_BYTES));
}

static bool choose_spans(opener *o, visit *one) {
    const ml_record *record = one->wanted->record;
    uint64_t length = record->stored_size;
    bool kept = is_worth_keeping(o, one->wanted);
    if (kept) o->kept_bytes += length;
    if (record->zstd && !kept) return true; /* it can only be read from its start */
    one->head_bytes = kept || length <= 3 * (uint64_t)END_BYTES ? length : END_BYTES;
    one->tail_bytes = one->head_bytes < length ? END_BYTES : 0;
    if (!add_span(o, record, record->offset, one->head_bytes, kept, &one->head)) return false;
    return !one->tail_bytes ||
           add_span(o, record, record->offset + length - END_BYTES, END_BYTES, false, &one->tail);
}

static void close_kept(ml_attachment *attachment) {
    ml_source_close(((kept_source *)attachment)->source);
}

static maploc_status allocate_span(opener *o, span *one) {
    size_t nbytes = one->end - one->start;
    one->bytes = ml_arena_array(one->kept ? o->arena : &o->scratch, nbytes, 1);
    if (!one->bytes) return ml_fail_memory(o->error);
    if (!one->kept) return MAPLOC_OK;
    kept_source *kept = ML_NEW(o->arena, kept_source, 1);
    if (!kept) return ml_fail_memory(o->error);
    ML_TRY(ml_source_open_memory(one->bytes, nbytes, one->record->source->name, &one->memory,
                                 o->error));
    kept->source = one->memory;
    ml_arena_attach(o->arena, &kept->attachment, close_kept);
    return MAPLOC_OK;
}

/* ---- The errands ---- */

static maploc_status in_chunk(const ml_record *record, maploc_status status, maploc_error *error) {
    if (status == MAPLOC_OK) return MAPLOC_OK;
    ml_error_in_file(error, record->source->name);
    ml_error_prepend(error, "tensor \"%.300s\" needs ", record->chunk->name);
    return status;
}

static maploc_status read_span(opener *o, size_t position, const ml_stop *stop,
                               maploc_error *error) {
    const span *one = &o->spans.items[position];
    return in_chunk(one->record,
                    ml_source_read_until(one->record->source, one->bytes, one->end - one->start,
                                         one->start, stop, error),
                    error);
}

static maploc_status open_chunk(opener *o, size_t position, const ml_stop *stop,
                                maploc_error *error) {
    const visit *one = &o->batch[position];
    ml_record record = *one->wanted->record;
    ml_chunk_ends ends = {.head_bytes = one->head_bytes, .tail_bytes = one->tail_bytes};
    if (one->tail_bytes) {
        const span *tail = &o->spans.items[one->tail];
        ends.tail = tail->bytes + (record.offset + record.stored_size - END_BYTES - tail->start);
    }
    if (one->head_bytes) {
        const span *head = &o->spans.items[one->head];
        ends.head = head->bytes + (record.offset - head->start);
        if (head->kept) {
            record.source = head->memory;
            record.offset -= head->start;
        }
    }
    return in_chunk(
        &record,
        record.chunk->open(&record, &ends, o->options->verify, stop, &one->wanted->opened, error),
        error);
}

static maploc_status open_batch(opener *o, size_t count) {
    ml_arena_clear(&o->scratch);
    o->spans.count = 0;
    for (visit *one = o->batch; one < o->batch + count; one++) {
        ml_opened_chunk *opened = &one->wanted->opened;
        opened->stride = ML_NEW(o->arena, int64_t, one->wanted->record->chunk->ndim);
        if (!opened->stride || !choose_spans(o, one)) return ml_fail_memory(o->error);
    }
    for (size_t i = 0; i < o->spans.count; i++) ML_TRY(allocate_span(o, &o->spans.items[i]));
    ML_TRY(run_errands(o, read_span, o->spans.count, true));
    return run_errands(o, open_chunk, count, o->batch->wanted->record->zstd);
}

static int by_place(const void *left, const void *right) {
    const ml_record *a = ((const visit *)left)->wanted->record;
    const ml_record *b = ((const visit *)right)->wanted->record;
    return a->source == b->source ? ml_order(a->offset, b->offset)
                                  : strcmp(a->source->name, b->source->name);
}

maploc_status ml_open_wanted(ml_wanted_chunk *wanted, size_t count, const maploc_options *options,
                             ml_arena *arena, maploc_error *error) {
    visit *visits = calloc(count + 1, sizeof *visits);
    if (!visits) return ml_fail_memory(error);
    for (size_t i = 0; i < count; i++) visits[i].wanted = &wanted[i];
    qsort(visits, count, sizeof *visits, by_place);
    ml_workspace_use use;
    opener o = {.options = options,
                .workspace = ml_workspace_use_begin(&use, options, false, NULL),
                .arena = arena,
                .reported_at = ml_milliseconds_now(),
                .error = error};
    for (size_t i = 0; i < count; i++)
        o.used_bytes = ml_add_saturating(o.used_bytes, wanted[i].used_bytes);
    maploc_status status = MAPLOC_OK;
    for (size_t first = 0; status == MAPLOC_OK && first < count; first += BATCH) {
        o.batch = visits + first;
        status = open_batch(&o, ml_min(BATCH, count - first));
    }
    ml_workspace_use_end(&use);
    ml_arena_free(&o.scratch);
    free(o.spans.items);
    free(visits);
    return status;
}
