#include "format/early_pickle.h"

#include "base/checked.h"
#include "base/cpus.h"
#include "format/zip/end.h"
#include "source/zip_header.h"

#include <stdlib.h>

enum {
    FEWEST_ENTRIES = 4096,
    SMALLEST_FILE_BYTES = 8 * ML_MIB, /* a smaller load starts no thread either */
    STORED_SIZE_AT = 20               /* in a directory's header, of 4 bytes */
};

static bool starts_with_pickle(const unsigned char *head) {
    size_t name_end = ML_ZIP_HEADER_BYTES + ml_zip_header_name_bytes(head);
    size_t length = strlen("/data.pkl");
    return name_end <= ML_HEAD_BYTES && memcmp(head + name_end - length, "/data.pkl", length) == 0;
}

/* False for an archive with few entries too. The first entry's own header lacks its size. */
static bool guess_record(const ml_input *input, ml_record *record) {
    const ml_source *source = input->source;
    const unsigned char *head = (const unsigned char *)input->head;
    unsigned char end[ML_ZIP_END_BYTES], size[4];
    uint64_t end_at = source->size - sizeof end;
    ml_zip_place directory;
    maploc_error ignored = {0};
    if (!starts_with_pickle(head) ||
        ml_source_read(source, end, sizeof end, end_at, &ignored) != MAPLOC_OK ||
        !ml_zip_get_place(end, end_at, &directory) || directory.count < FEWEST_ENTRIES ||
        ml_source_read(source, size, sizeof size, directory.start + STORED_SIZE_AT, &ignored) !=
            MAPLOC_OK)
        return false;
    *record = (ml_record){.source = source, .offset = ml_zip_header_bytes(head)};
    record->size = record->stored_size = ml_little_endian(size, sizeof size);
    return ml_within(record->offset, record->size, directory.start);
}

static void *run(void *argument) {
    ml_early_pickle *early = argument;
    maploc_error ignored = {0};
    if (ml_record_load(&early->record, &early->data, &ignored) != MAPLOC_OK) return NULL;
    ml_pickle_input input = ml_pickle_in_memory(early->data, early->record.size);
    ml_graph_load(&early->graph, &early->limits, &input, &early->root, &ignored);
    return NULL;
}

void ml_early_pickle_start(ml_early_pickle *early, const ml_reading *reading,
                           const ml_input *input) {
    const ml_source *source = input->source;
    uint32_t threads = reading->options->threads;
    bool local = source->has_descriptor || source->memory;
    if (threads == 1 || !local || source->size < SMALLEST_FILE_BYTES ||
        !guess_record(input, &early->record) ||
        early->record.size > reading->limits.most[ML_LIMIT_PICKLE_BYTES] ||
        (threads == 0 && ml_usable_cpus() == 1))
        return;
    memcpy(early->limits.most, reading->limits.most, sizeof early->limits.most);
    early->running = ml_thread_start(&early->thread, run, early, &(maploc_error){0}) == MAPLOC_OK;
}

static void join(ml_early_pickle *early) {
    if (early->running) pthread_join(early->thread, NULL);
    early->running = false;
}

ml_node *ml_early_pickle_take(ml_early_pickle *early, ml_rebuild *rebuild, const char *data,
                              size_t nbytes) {
    join(early);
    ml_limits *limits = &rebuild->reading->limits;
    ml_node *root = early->root;
    uint64_t values =
        ml_add_saturating(limits->spent[ML_LIMIT_VALUES], early->limits.spent[ML_LIMIT_VALUES]);
    if (!root || values > limits->most[ML_LIMIT_VALUES] || nbytes != early->record.size ||
        memcmp(data, early->data, nbytes) != 0)
        return NULL;
    limits->spent[ML_LIMIT_VALUES] = values;
    rebuild->graph = early->graph;
    early->graph = (ml_graph){0};
    early->root = NULL;
    return root;
}

void ml_early_pickle_free(ml_early_pickle *early) {
    join(early);
    ml_graph_free(&early->graph);
    free(early->data);
}
