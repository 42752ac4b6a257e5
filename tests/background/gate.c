#include "background/gate.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SECONDS_TO_A_HANG = 60
};

static bool covers(uint64_t offset, size_t nbytes, uint64_t byte) {
    return byte > 0 && offset <= byte && byte < offset + nbytes;
}

static maploc_status open_file(const char *path, maploc_store_file *file, maploc_store_call *call,
                               void *user) {
    return maploc_local_store()->open(path, file, call, NULL);
}

static maploc_status refresh_file(maploc_store_file *file, maploc_store_call *call, void *user) {
    ((gate *)user)->refreshes++;
    return maploc_local_store()->refresh(file, call, NULL);
}

static void close_file(const maploc_store_file *file, void *user) {
    maploc_local_store()->close(file, NULL);
}

static maploc_status read_file(const maploc_store_file *file, void *buffer, size_t nbytes,
                               uint64_t offset, maploc_store_call *call, void *user) {
    gate *self = user;
    if (covers(offset, nbytes, self->held_byte)) {
        self->waiting++;
        bool goes_on = true;
        while (goes_on && covers(offset, nbytes, self->held_byte))
            goes_on = maploc_store_wait(call, 1);
        self->waiting--;
        if (!goes_on) return MAPLOC_ERROR_CANCELLED;
    }
    for (size_t i = 0; self->starts[0] && i < GATE_LAYERS; i++)
        if (covers(offset, nbytes, self->starts[i] + GATE_LAYER_BYTES / 2))
            self->order[self->order_length++ % (sizeof self->order - 1)] = (char)('0' + i);
    return maploc_local_store()->read(file, buffer, nbytes, offset, call, NULL);
}

static void find_starts(gate *self) {
    maploc_error error;
    maploc_checkpoint *model = maploc_load(self->file.path, maploc_map_none(), NULL, &error);
    assert_made(model, error);
    char *bytes = malloc(self->file.nbytes);
    assert_non_null(bytes);
    assert_int_equal(pread(self->file.descriptor, bytes, self->file.nbytes, 0), self->file.nbytes);
    for (size_t i = 0; i < GATE_LAYERS; i++) {
        const char *found = memmem(bytes, self->file.nbytes, maploc_tensor_at(model, i)->data, 64);
        assert_non_null(found);
        self->starts[i] = (uint64_t)(found - bytes);
    }
    free(bytes);
    maploc_close(model);
}

void gate_begin(gate *self, sample file) {
    alarm(SECONDS_TO_A_HANG);
    *self = (gate){.file = file};
    self->file.count = GATE_LAYERS;
    self->file.rows = GATE_ROWS;
    self->file.columns = GATE_COLUMNS;
    sample_make(&self->file);
    maploc_store store = {sizeof store,
                          .user = self,
                          .open = open_file,
                          .read = read_file,
                          .refresh = refresh_file,
                          .close = close_file,
                          .read_bytes = GATE_LAYER_BYTES / 8};
    maploc_error error;
    self->index = maploc_open_store(&store, self->file.path, NULL, &error);
    assert_made(self->index, error);
    find_starts(self);
}

void gate_end(gate *self) {
    maploc_index_close(self->index);
    sample_close(&self->file);
    alarm(0);
}

void gate_damage(const gate *self, size_t layer, uint64_t offset) {
    int descriptor = self->file.descriptor;
    off_t at = (off_t)(self->starts[layer] + offset);
    struct stat before;
    unsigned char byte;
    assert_int_equal(fstat(descriptor, &before), 0);
    assert_int_equal(pread(descriptor, &byte, 1, at), 1);
    byte ^= 0xFF;
    assert_int_equal(pwrite(descriptor, &byte, 1, at), 1);
    assert_int_equal(futimens(descriptor, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
}

void gate_hold(gate *self, size_t layer, uint64_t offset) {
    self->held_byte = self->starts[layer] + offset;
}

void gate_await_held_read(const gate *self) {
    while (self->waiting == 0) usleep(200);
}

void gate_let_go(gate *self) {
    self->held_byte = 0;
}

maploc_checkpoint *gate_start(const gate *self, const char *map, maploc_options options) {
    maploc_error error;
    options.size = sizeof options;
    maploc_plan *plan = maploc_plan_new(self->index, maploc_map_string(map), &options, &error);
    assert_made(plan, error);
    maploc_checkpoint *model = maploc_start(plan, &error);
    assert_made(model, error);
    maploc_plan_free(plan);
    return model;
}

void gate_assert_layer(const gate *self, const maploc_checkpoint *model, size_t layer) {
    static float values[GATE_ROWS * GATE_COLUMNS];
    maploc_error error;
    const maploc_tensor *tensor = maploc_wait_tensor(model, sample_name_of(layer).text, &error);
    assert_made(tensor, error);
    assert_int_equal(tensor->verified, self->file.format != SAMPLE_SAFETENSORS);
    assert_ok(maploc_copy_to_host(tensor, values, sizeof values, &error), error);
    assert_sample_window(&self->file, layer, 0, 0, tensor, values);
}
