#include "model/hold.h"

#include "base/checked.h"
#include "base/pages.h"
#include "base/vector.h"

#include <assert.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* The bytes of one storage, counted from the start of the allocation. Storages of a mapped file
 * can overlap, and then share a span. */
typedef struct span {
    size_t start, end;
    size_t loans;
    uint32_t tensors;
    bool given_back;
} span;

typedef struct ml_usage {
    ml_shared shared;  /* one for all tensors together, and one for each loan */
    ml_memory *memory; /* a reference */
    size_t tensors;
    size_t leaving; /* those of them that ml_holds_drop is at work on */

    _Atomic pid_t locked_by; /* guards the rest */
    ML_VECTOR(span) spans;   /* empty for memory that can only be freed whole */
    size_t loans;
    bool disordered; /* sorting waits until a span is looked for, which a plain close never does */
    bool has_holes;
} ml_usage;

/* Whether single pages of it can be given back to the system. */
static bool has_loose_pages(const ml_memory *memory) {
    return memory->kind == ML_MEMORY_MAPPED ||
           (memory->kind == ML_MEMORY_OWN && memory->owner.type == MAPLOC_DEVICE_CPU);
}

/* Takes the lock over the spans. False for memory that has none, and in the child of a fork that
 * came while another thread had the lock. A mutex would hang there; this way the child only stops
 * giving pages back. */
static bool lock(ml_usage *usage) {
    if (!has_loose_pages(usage->memory)) return false;
    for (pid_t self = getpid();; nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL)) {
        pid_t holder = 0;
        if (atomic_compare_exchange_strong(&usage->locked_by, &holder, self)) return true;
        if (holder != self) return false;
    }
}

static void unlock(ml_usage *usage) {
    atomic_store(&usage->locked_by, 0);
}

static void release(ml_usage *usage, ml_memory **unused) {
    if (!ml_release(&usage->shared)) return;
    usage->memory->usage = NULL;
    ml_memory_drop(usage->memory, unused);
    free(usage->spans.items);
    free(usage);
}

/* ---- Spans ---- */

static size_t start_of(const ml_hold *hold, const ml_memory *memory) {
    return (size_t)(hold->data - (unsigned char *)memory->data);
}

static bool is_used(const span *part) {
    return part->tensors || part->loans;
}

static bool absorbs(span *first, const span *next) {
    if (next->start < first->start || next->start >= first->end) return false;
    first->end = ml_max(first->end, next->end);
    first->tensors += next->tensors;
    return true;
}

static bool add_span(ml_usage *usage, size_t start, size_t nbytes) {
    span added = {.start = start, .end = start + nbytes, .tensors = 1};
    assert(nbytes > 0 && added.end <= usage->memory->nbytes);
    if (usage->spans.count > 0) {
        span *last = &usage->spans.items[usage->spans.count - 1];
        if (absorbs(last, &added)) return true;
        usage->disordered |= start < last->start;
    }
    return ML_PUSH(&usage->spans, added);
}

static int compare_starts(const void *left, const void *right) {
    return ml_order(((const span *)left)->start, ((const span *)right)->start);
}

static void put_in_order(ml_usage *usage) {
    span *spans = usage->spans.items;
    qsort(spans, usage->spans.count, sizeof *spans, compare_starts);
    size_t last = 0;
    for (size_t i = 1; i < usage->spans.count; i++)
        if (!absorbs(&spans[last], &spans[i])) spans[++last] = spans[i];
    usage->spans.count = last + 1;
    usage->disordered = false;
}

static int compare_with_span(const void *key, const void *item) {
    size_t byte = *(const size_t *)key;
    const span *part = item;
    return byte < part->start ? -1 : byte >= part->end;
}

static span *span_of(const ml_hold *hold) {
    ml_usage *usage = hold->usage;
    if (usage->disordered) put_in_order(usage);
    size_t start = start_of(hold, usage->memory);
    span *found =
        bsearch(&start, usage->spans.items, usage->spans.count, sizeof *found, compare_with_span);
    assert(found);
    return found;
}

/* ---- Giving pages back ---- */

static void give_back(ml_usage *usage, size_t start, size_t end) {
    const ml_memory *memory = usage->memory;
    if (end - start < ml_page_bytes()) return;
    if (!usage->has_holes && memory->kind == ML_MEMORY_OWN)
        ml_pages_allow_holes(memory->data, memory->nbytes);
    usage->has_holes = true;
    ml_pages_discard((unsigned char *)memory->data + start, end - start);
}

/* Gives back an unused span, together with its unused neighbours that have not been given back yet.
 * A page that it shares with another span goes too, unless that span is in use. */
static void give_back_if_unused(ml_usage *usage, span *part) {
    if (is_used(part) || part->given_back) return;
    span *all = usage->spans.items, *past = all + usage->spans.count, *first = part, *last = part;
    while (first > all && !is_used(first - 1) && !first[-1].given_back) first--;
    while (last + 1 < past && !is_used(last + 1) && !last[1].given_back) last++;
    for (span *each = first; each <= last; each++) each->given_back = true;

    size_t reach = ml_page_bytes() - 1;
    size_t start = first->start - ml_min(first->start, reach);
    size_t end = ml_min(last->end + reach, usage->memory->nbytes);
    for (; first > all && first[-1].end > start; first--)
        if (is_used(first - 1)) start = first[-1].end;
    for (; last + 1 < past && last[1].start < end; last++)
        if (is_used(last + 1)) end = last[1].start;
    give_back(usage, start, end);
}

/* Once the last tensor is gone, gives back all that is not lent. The list of spans shrinks too,
 * since it could take more memory than a small loan does. */
static void keep_only_loans(ml_usage *usage) {
    span *spans = usage->spans.items;
    size_t count = 0, end = 0;
    for (size_t i = 0; i < usage->spans.count; i++) {
        if (!spans[i].loans) continue;
        give_back(usage, end, spans[i].start);
        end = spans[i].end;
        spans[count] = spans[i];
        spans[count++].tensors = 0;
    }
    give_back(usage, end, usage->memory->nbytes);
    assert(count > 0);
    usage->spans.count = usage->spans.capacity = count;
    spans = realloc(spans, count * sizeof *spans);
    if (spans) usage->spans.items = spans;
}

/* ---- Holds ---- */

bool ml_hold_take(ml_hold *hold, ml_memory *memory) {
    hold->usage = NULL;
    if (!memory) return true;
    ml_usage *usage = memory->usage ? memory->usage : calloc(1, sizeof *usage);
    if (!usage) return false;
    usage->memory = memory;
    if (has_loose_pages(memory) && !add_span(usage, start_of(hold, memory), hold->nbytes)) {
        if (!memory->usage) free(usage);
        return false;
    }
    if (usage->tensors++ == 0) ml_retain(&memory->shared);
    hold->usage = memory->usage = usage;
    return true;
}

/* False for an allocation that loses all of its tensors: leave_to_loans deals with that in one
 * go. */
static bool lock_if_some_stay(ml_usage *usage) {
    return usage && usage->leaving < usage->tensors && lock(usage);
}

static void leave_to_loans(ml_usage *usage, ml_memory **unused) {
    if (lock(usage)) {
        if (usage->loans) keep_only_loans(usage);
        unlock(usage);
    }
    release(usage, unused);
}

/* All spans are marked before any is given back, so that neighbours share a system call. */
void ml_holds_drop(const ml_hold *holds, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (holds[i].usage) holds[i].usage->leaving++;
    for (size_t i = 0; i < count; i++) {
        if (!lock_if_some_stay(holds[i].usage)) continue;
        span_of(&holds[i])->tensors--;
        unlock(holds[i].usage);
    }
    ml_memory *unused = NULL;
    for (size_t i = 0; i < count; i++) {
        ml_usage *usage = holds[i].usage;
        if (!usage) continue;
        if (lock_if_some_stay(usage)) {
            give_back_if_unused(usage, span_of(&holds[i]));
            unlock(usage);
        }
        usage->leaving--;
        if (--usage->tensors == 0) leave_to_loans(usage, &unused);
    }
    ml_memory_free_list(unused);
}

ml_hold ml_hold_lend(const ml_hold *hold) {
    ml_usage *usage = hold->usage;
    if (!usage) return *hold;
    ml_retain(&usage->shared);
    if (lock(usage)) {
        usage->loans++;
        span_of(hold)->loans++;
        unlock(usage);
    }
    return *hold;
}

void ml_hold_end_loan(const ml_hold *loan) {
    ml_usage *usage = loan->usage;
    if (!usage) return;
    if (lock(usage)) {
        span *part = span_of(loan);
        usage->loans--;
        part->loans--;
        give_back_if_unused(usage, part);
        unlock(usage);
    }
    ml_memory *unused = NULL;
    release(usage, &unused);
    ml_memory_free_list(unused);
}
