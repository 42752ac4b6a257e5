#include "format/distributed/rank_files.h"

#include "base/natural.h"
#include "base/text.h"

#include <stdlib.h>

#define DIGITS "0123456789"

bool ml_rank_files_add(ml_rank_files *files, const char *name) {
    const char *copy = ml_arena_text(&files->arena, name, strlen(name));
    return copy && ML_PUSH(&files->names, copy);
}

static bool are_alike(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, DIGITS);
        b += strspn(b, DIGITS);
        if (*a != *b || !*a) return *a == *b;
    }
}

static bool are_all_alike(const ml_rank_files *files) {
    for (size_t i = 1; i < files->names.count; i++)
        if (!are_alike(files->names.items[0], files->names.items[i])) return false;
    return files->names.count > 0;
}

static int by_numbers(const void *a, const void *b) {
    return ml_natural_order(*(const char *const *)a, *(const char *const *)b);
}

bool ml_rank_files_narrow(ml_rank_files *files) {
    const char **names = files->names.items;
    if (!are_all_alike(files)) {
        size_t kept = 0;
        for (size_t i = 0; i < files->names.count; i++)
            if (ml_starts_with(names[i], "model") && strpbrk(names[i], DIGITS))
                names[kept++] = names[i];
        files->names.count = kept;
        if (!are_all_alike(files)) return false;
    }
    qsort(names, files->names.count, sizeof *names, by_numbers);
    return true;
}

/* Where the rank stands in the first name: after "rank" or "shard", else in the first number in
 * which the last name differs, else in its last number. */
static const char *find_rank(const char *first, const char *last) {
    const char *word = strstr(first, ml_is_hugging_face_rank(first) ? "shard" : "rank");
    const char *found = word ? strpbrk(word, DIGITS) : NULL;
    if (found) return found;
    for (const char *at = first; (at = strpbrk(at, DIGITS)); at += strspn(at, DIGITS)) {
        found = at;
        if (strncmp(first, last, (size_t)(at - first) + strspn(at, DIGITS) + 1) != 0) break;
    }
    return found;
}

bool ml_rank_files_missing(const ml_rank_files *files, ml_arena *arena, const char **name,
                           bool *is_between) {
    const char *const *names = files->names.items, *first = names[0];
    const char *digits = find_rank(first, names[files->names.count - 1]);
    *name = NULL;
    *is_between = false;
    if (!digits) return true;
    int start = (int)(digits - first), width = (int)strspn(digits, DIGITS);
    unsigned long long next = ml_is_hugging_face_rank(first);
    for (size_t i = 0; i < files->names.count && !*is_between; i++) {
        if (strncmp(names[i], first, (size_t)start) != 0) break;
        unsigned long long rank = strtoull(names[i] + start, NULL, 10);
        *is_between = rank > next;
        if (rank == next) next++;
    }
    *name = ml_arena_format(arena, "%.*s%0*llu%s", start, first, digits[0] == '0' ? width : 1, next,
                            digits + width);
    return *name;
}

bool ml_is_hugging_face_rank(const char *name) {
    return are_alike(name, "shard--model--of-.safetensors");
}

typedef struct numbers {
    unsigned long long rank, part, parts;
} numbers;

static numbers numbers_in(const char *name) {
    unsigned long long found[3] = {0};
    char *end;
    for (size_t i = 0; i < 3 && (name = strpbrk(name, DIGITS)); i++, name = end)
        found[i] = strtoull(name, &end, 10);
    return (numbers){found[0], found[1], found[2]};
}

bool ml_rank_files_missing_part(const ml_rank_files *files, bool ranks_share, ml_arena *arena,
                                const char **name) {
    size_t count = files->names.count;
    numbers last = numbers_in(files->names.items[count - 1]);
    /* For each part, the last rank that has it. Among count + 1 parts, one must be missing. */
    unsigned long long *holders = ML_NEW(arena, unsigned long long, count + 2);
    if (!holders) return false;
    for (size_t i = 0; i < count; i++) {
        numbers own = numbers_in(files->names.items[i]);
        if (own.part <= count + 1) holders[own.part] = own.rank;
    }
    *name = NULL;
    for (size_t part = 1; part <= count + 1 && part <= last.parts; part++) {
        if (holders[part] && !(ranks_share && holders[part] + 1 == last.rank)) continue;
        *name = ml_arena_format(arena, "shard-%05llu-model-%05zu-of-%05llu.safetensors", last.rank,
                                part, last.parts);
        return *name;
    }
    return true;
}

void ml_rank_files_free(ml_rank_files *files) {
    free(files->names.items);
    ml_arena_free(&files->arena);
}
