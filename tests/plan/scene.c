#include "scene.h"

#include "base/geometry.h"

static int64_t read_positions(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    ((scene *)user)->bytes_read += nbytes;
    for (uint64_t at = offset; at < offset + nbytes; at++) {
        float value = (float)(at / 4 % (1 << 24));
        ((unsigned char *)buffer)[at - offset] = ((const unsigned char *)&value)[at % 4];
    }
    return (int64_t)nbytes;
}

int scene_begin(void **state) {
    scene *s = *state = calloc(1, sizeof *s);
    assert_non_null(s);
    s->options = (maploc_options)MAPLOC_OPTIONS_INIT;
    s->options.machine = &s->machine;
    s->machine = (maploc_machine){sizeof s->machine, 0, 0, s->gpu_bytes};
    new_policy(s);

    s->index = calloc(1, sizeof *s->index);
    assert_non_null(s->index);
    assert_ok(ml_catalog_new("made-up.pt", &s->index->catalog, &s->error), s->error);
    maploc_reader reader = {sizeof reader, "made-up.pt", INT64_MAX, read_positions, NULL, s};
    ml_source *source;
    assert_ok(ml_source_open_reader(&reader, &source, &s->error), s->error);
    assert_true(ML_PUSH(&s->index->sources, source));
    return 0;
}

int scene_end(void **state) {
    scene *s = *state;
    maploc_close(s->model);
    maploc_plan_free(s->plan);
    maploc_index_close(s->index);
    maploc_policy_free(s->policy);
    free(s);
    return 0;
}

void use_fixture(scene *s, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", FIXTURES, name);
    maploc_index_close(s->index);
    assert_made(s->index = maploc_open(path, NULL, &s->error), s->error);
}

void use_gpus(scene *s, int count, uint64_t nbytes) {
    s->machine.gpu_count = count;
    for (int i = 0; i < count; i++) s->gpu_bytes[i] = nbytes;
}

maploc_policy *new_policy(scene *s) {
    maploc_policy_free(s->policy);
    s->options.policy = s->policy = maploc_policy_new();
    assert_non_null(s->policy);
    return s->policy;
}

size_t add_storage(scene *s, const char *saved, uint64_t count) {
    ml_catalog *catalog = s->index->catalog;
    ml_record record = {s->index->sources.items[0], catalog->file_bytes, count * 4, count * 4,
                        .crc = 0};
    catalog->file_bytes += record.size;
    assert_true(ML_PUSH(&catalog->storages, (ml_storage){record, saved, .dtype = MAPLOC_FLOAT32}));
    return catalog->storages.count - 1;
}

ml_entry *add_view(scene *s, const char *name, size_t storage, int64_t offset, size_t ndim,
                   const int64_t *shape, const int64_t *stride) {
    ml_catalog *catalog = s->index->catalog;
    int64_t *strides = ML_NEW(&catalog->arena, int64_t, ndim);
    assert_true(ml_row_major_strides(ndim, shape, strides));
    if (stride) memcpy(strides, stride, ndim * sizeof *stride);
    name = ml_arena_text(&catalog->arena, name, strlen(name));
    maploc_tensor view = {.name = name,
                          .name_length = strlen(name),
                          .saved_name = name,
                          .saved = catalog->storages.items[storage].saved,
                          .dtype = MAPLOC_FLOAT32,
                          .ndim = ndim,
                          .shape = ml_arena_copy(&catalog->arena, shape, ndim * sizeof *shape),
                          .stride = strides,
                          .offset = offset,
                          .storage = storage};
    assert_true(ml_tensor_measure(&view));
    ml_table_add(&catalog->names, name, view.name_length, catalog->entries.count);
    assert_true(ML_PUSH(&catalog->entries, (ml_entry){.tensor = view}));
    return &catalog->entries.items[catalog->entries.count - 1];
}

size_t add_bytes(scene *s, const char *name, uint64_t nbytes) {
    size_t storage = add_storage(s, "cpu", nbytes / 4);
    add_view(s, name, storage, 0, 1, DIMS((int64_t)nbytes / 4), NULL);
    return storage;
}

void add_matrix(scene *s, const char *name, int64_t rows, int64_t columns) {
    size_t storage = add_storage(s, "cpu", (uint64_t)(rows * columns));
    add_view(s, name, storage, 0, 2, DIMS(rows, columns), NULL);
}

maploc_map map_of(const char *text) {
    return text ? maploc_map_string(text) : maploc_map_none();
}

bool try_plan(scene *s, maploc_map map) {
    maploc_close(s->model);
    s->model = NULL;
    maploc_plan_free(s->plan);
    s->plan = maploc_plan_new(s->index, map, &s->options, &s->error);
    return s->plan != NULL;
}

void plan(scene *s, const char *map) {
    try_plan(s, map_of(map));
    assert_made(s->plan, s->error);
}

void load(scene *s, const char *map) {
    plan(s, map);
    s->bytes_read = 0;
    assert_made(s->model = maploc_carry_out(s->plan, &s->error), s->error);
}

const maploc_tensor *tensor(const scene *s, const char *name) {
    const maploc_tensor *found =
        s->model ? maploc_find(s->model, name) : maploc_plan_find(s->plan, name);
    assert_non_null(found);
    return found;
}

const char *devices_of(const ml_plan *planned) {
    static char text[256];
    assert_true(planned->named_count < sizeof text);
    for (size_t i = 0; i < planned->named_count; i++) {
        maploc_device device = planned->tensors[i].device;
        text[i] = maploc_device_name(device).text[device.type == MAPLOC_DEVICE_CUDA ? 5 : 0];
    }
    text[planned->named_count] = '\0';
    return text;
}

void check_values(const maploc_tensor *loaded, const double *expected, size_t count) {
    union {
        float narrow[64];
        double wide[64];
    } values;
    maploc_error error;
    assert_int_equal(loaded->numel, count);
    assert_ok(maploc_copy_to_host(loaded, &values, sizeof values, &error), error);
    for (size_t i = 0; i < count; i++) {
        double value = loaded->dtype == MAPLOC_FLOAT64 ? values.wide[i] : values.narrow[i];
        if (value != expected[i])
            fail_msg("%s[%zu] is %g, not %g", loaded->name, i, value, expected[i]);
    }
}
