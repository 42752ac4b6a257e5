/* Which pages of the host a model and its loans keep, as the kernel tells it. */
#include "support/random.h"
#include "support/sample.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    COUNT = 240,
    COLUMNS = 2500 /* so that neighbours share a page */
};

static maploc_error error;

/* A model whose tensors the test has written to, so that a page lost too early shows. */
typedef struct watched {
    maploc_checkpoint *model;
    size_t nbytes; /* of each tensor */
    unsigned char *data[COUNT];
    maploc_buffer *loans[COUNT];
    bool in_model[COUNT];
} watched;

static const maploc_tensor *layer(const watched *w, size_t i) {
    return maploc_find(w->model, sample_name_of(i).text);
}

static void watch(watched *w, size_t columns, bool mapped) {
    sample file = {SAMPLE_SAFETENSORS, .count = COUNT, .rows = 1, .columns = columns};
    sample_make(&file);
    maploc_options options = {.size = sizeof options, .mmap = mapped};
    *w = (watched){.model = maploc_load(file.path, maploc_map_none(), &options, &error),
                   .nbytes = 4 * columns};
    sample_close(&file);
    assert_made(w->model, error);
    for (size_t i = 0; i < COUNT; i++) {
        assert_int_equal(layer(w, i)->mapped, mapped);
        w->data[i] = memset(layer(w, i)->data, (int)i + 1, w->nbytes);
        w->in_model[i] = true;
    }
}

static void lend(watched *w, size_t i) {
    w->loans[i] = maploc_keep_storage(w->model, layer(w, i), &error);
    assert_made(w->loans[i], error);
}

static void end_loan(watched *w, size_t i) {
    maploc_buffer_free(w->loans[i]);
    w->loans[i] = NULL;
}

static void move_away(watched *w, size_t i) {
    assert_ok(maploc_move(w->model, sample_name_of(i).text, maploc_meta(), NULL, &error), error);
    w->in_model[i] = false;
}

static void close_model(watched *w) {
    maploc_close(w->model);
    memset(w->in_model, 0, sizeof w->in_model);
}

/* Whether the process has a page of its own there. mincore would tell of a file's cache. */
static bool has_own_page(int page_map, uintptr_t number) {
    uint64_t entry;
    assert_int_equal(pread(page_map, &entry, 8, (off_t)number * 8), 8);
    bool present_or_swapped = entry >> 62, of_a_file = entry >> 61 & 1;
    return present_or_swapped && !of_a_file;
}

static int open_page_map(void) {
    int page_map = open("/proc/self/pagemap", O_RDONLY);
    volatile int on_the_stack = page_map;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    if (page_map < 0 || !has_own_page(page_map, (uintptr_t)&on_the_stack / page)) skip();
    return page_map;
}

/* What is in use has its values, and no other page is left but those at the two ends. */
static void assert_only_used_pages_remain(const watched *w) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), first = (uintptr_t)w->data[0] / page;
    bool used[4 * COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        if (!w->in_model[i] && !w->loans[i]) continue;
        assert_true(w->data[i][0] == i + 1 && !memcmp(w->data[i], w->data[i] + 1, w->nbytes - 1));
        uintptr_t start = (uintptr_t)w->data[i];
        for (uintptr_t at = start / page; at <= (start + w->nbytes - 1) / page; at++)
            used[at - first] = true;
    }
    int page_map = open_page_map();
    for (uintptr_t at = first + 1; at < (uintptr_t)w->data[COUNT - 1] / page; at++)
        assert_int_equal(has_own_page(page_map, at), used[at - first]);
    close(page_map);
}

static void random_story(size_t columns, bool mapped, uint64_t seed) {
    watched w;
    watch(&w, columns, mapped);
    lend(&w, 7);
    for (int step = 0; step < 900; step++) {
        size_t i = 8 + random_below(&seed, COUNT - 8);
        if (step == 600)
            close_model(&w);
        else if (w.loans[i] && (!w.in_model[i] || random_below(&seed, 2)))
            end_loan(&w, i);
        else if (w.in_model[i] && !w.loans[i] && random_below(&seed, 2))
            lend(&w, i);
        else if (w.in_model[i])
            move_away(&w, i);
        if (step % 50 == 0) assert_only_used_pages_remain(&w);
    }
    for (size_t i = 8; i < COUNT; i++) end_loan(&w, i);
    assert_only_used_pages_remain(&w);
    end_loan(&w, 7);
}

static void pages_go_with_their_last_user(void **state) {
    close(open_page_map());
    for (int mapped = 0; mapped < 2; mapped++) {
        random_story(COLUMNS, mapped, 1);
        random_story(150, mapped, 2); /* many to a page, in an allocation from malloc */
    }
}

static void *end_odd_loans(void *context) {
    for (size_t i = 1; i < COUNT; i += 2) end_loan(context, i);
    return NULL;
}

static void loans_end_on_a_thread_while_the_model_moves_and_closes(void **state) {
    close(open_page_map());
    watched w;
    watch(&w, COLUMNS, false);
    for (size_t i = 0; i < COUNT; i++) lend(&w, i);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, end_odd_loans, &w), 0);
    for (size_t i = 2; i < COUNT; i += 2) end_loan(&w, i);
    for (size_t i = 0; i < 20; i++) move_away(&w, i);
    close_model(&w);
    pthread_join(thread, NULL);
    assert_only_used_pages_remain(&w);
    end_loan(&w, 0);
}

static size_t mappings_among(const watched *w) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps) skip();
    size_t count = 0;
    for (char line[4200]; fgets(line, sizeof line, maps);) {
        uintptr_t start = strtoull(line, NULL, 16);
        count += start > (uintptr_t)w->data[0] && start < (uintptr_t)w->data[COUNT - 1];
    }
    fclose(maps);
    return count;
}

static void holes_do_not_use_up_mappings(void **state) {
    watched w;
    watch(&w, COLUMNS, false);
    for (size_t i = 0; i < COUNT; i += 2) move_away(&w, i);
    assert_int_equal(mappings_among(&w), 0);
    close_model(&w);
}

/* Two parts of one record, each a storage, lie over each other in the mapping. */
static void overlapping_storages_of_a_mapping_keep_each_other(void **state) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_range(policy, "again", 0, 100, 5000, 0);
    maploc_options options = {.size = sizeof options, .policy = policy, .mmap = true};
    maploc_checkpoint *model =
        maploc_load(FIXTURES "/../model/fixtures/storages.pt", maploc_map_none(), &options, &error);
    maploc_policy_free(policy);
    assert_made(model, error);
    unsigned char *part = maploc_find(model, "again")->data;
    assert_ptr_equal(part, (float *)maploc_find(model, "first")->data + 100);
    memset(part, 7, 20000);
    assert_ok(maploc_move(model, "first", maploc_meta(), NULL, &error), error);
    assert_true(part[0] == 7 && !memcmp(part, part + 1, 19999));
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_go_with_their_last_user),
        cmocka_unit_test(loans_end_on_a_thread_while_the_model_moves_and_closes),
        cmocka_unit_test(holes_do_not_use_up_mappings),
        cmocka_unit_test(overlapping_storages_of_a_mapping_keep_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
