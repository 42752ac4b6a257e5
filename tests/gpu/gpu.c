#include "gpu/gpu.h"

#include <jansson.h>
#include <zlib.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

int last_gpu(void) {
    int count = 0;
    assert_cuda(cudaGetDeviceCount(&count));
    return count - 1;
}

void skip_unless_gpus(int count) {
    if (last_gpu() + 1 < count) skip();
}

cudaStream_t gpu_stream(int gpu) {
    cudaStream_t stream = NULL;
    assert_cuda(cudaSetDevice(gpu));
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void finish(cudaStream_t stream) {
    assert_cuda(cudaStreamSynchronize(stream));
    assert_cuda(cudaStreamDestroy(stream));
}

char *gpu_memory(int gpu, size_t nbytes, int value) {
    void *data = NULL;
    cudaStream_t stream = gpu_stream(gpu);
    assert_cuda(cudaMalloc(&data, nbytes));
    assert_cuda(cudaMemsetAsync(data, value, nbytes, stream));
    finish(stream);
    return data;
}

size_t gpu_free_bytes(int gpu) {
    size_t free_bytes = 0, total_bytes = 0;
    assert_cuda(cudaSetDevice(gpu));
    assert_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

void *read_bytes(const void *data, maploc_device device, size_t nbytes) {
    void *copy = malloc(nbytes);
    assert_non_null(copy);
    if (device.type == MAPLOC_DEVICE_CPU) return memcpy(copy, data, nbytes);
    cudaStream_t stream = gpu_stream(device.index);
    struct cudaPointerAttributes attributes;
    assert_cuda(cudaPointerGetAttributes(&attributes, data));
    assert_int_equal(attributes.type, cudaMemoryTypeDevice);
    assert_int_equal(attributes.device, device.index);
    assert_cuda(cudaMemcpyAsync(copy, data, nbytes, cudaMemcpyDeviceToHost, stream));
    finish(stream);
    return copy;
}

/* Elements from the first one to the one at this row-major position. */
static size_t distance_to(const maploc_tensor *tensor, size_t position) {
    size_t distance = 0;
    for (size_t dim = tensor->ndim; dim-- > 0;) {
        distance += position % (size_t)tensor->shape[dim] * (size_t)tensor->stride[dim];
        position /= (size_t)tensor->shape[dim];
    }
    return distance;
}

void *read_values(const maploc_tensor *tensor) {
    size_t size = maploc_dtype_size(tensor->dtype);
    size_t span = (distance_to(tensor, tensor->numel - 1) + 1) * size;
    char *stored = read_bytes(tensor->data, tensor->device, span);
    if (tensor->contiguous) return stored;
    char *values = malloc(tensor->nbytes);
    assert_non_null(values);
    for (size_t i = 0; i < tensor->numel; i++)
        memcpy(values + i * size, stored + distance_to(tensor, i) * size, size);
    free(stored);
    return values;
}

void enter_fixtures(void) {
    const char *folder = getenv("MAPLOC_FIXTURES");
    assert_int_equal(chdir(folder ? folder : FIXTURES "/made"), 0);
}

maploc_options with_workspace(uint32_t threads, size_t staging_bytes) {
    maploc_error error;
    maploc_options options = {sizeof options, .threads = threads, .staging_bytes = staging_bytes};
    maploc_workspace *workspace = maploc_workspace_new(&options, &error);
    assert_made(workspace, error);
    return (maploc_options){sizeof options, .workspace = workspace};
}

maploc_checkpoint *load(const char *path, maploc_map map, const maploc_options *options) {
    maploc_error error;
    maploc_checkpoint *model = maploc_load(path, map, options, &error);
    assert_made(model, error);
    assert_false(rig_sees_pending_copies());
    return model;
}

maploc_checkpoint *load_to(const char *path, int gpu, const maploc_options *options) {
    return load(path, maploc_map_device(maploc_cuda(gpu)), options);
}

maploc_checkpoint *load_by_policy(const char *path, maploc_map map, maploc_policy *owned) {
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.policy = owned;
    maploc_checkpoint *model = load(path, map, &options);
    maploc_policy_free(owned);
    return model;
}

const maploc_tensor *find(const maploc_checkpoint *model, const char *name) {
    const maploc_tensor *tensor = maploc_find(model, name);
    assert_non_null(tensor);
    return tensor;
}

const maploc_tensor *layer_of(const maploc_checkpoint *model, size_t layer) {
    return find(model, sample_name_of(layer).text);
}

void assert_as_pytorch_has_it(const maploc_checkpoint *model, const char *fixture) {
    char path[256];
    snprintf(path, sizeof path, "%s.expected.json", fixture);
    json_t *expected = json_load_file(path, 0, NULL), *wanted;
    size_t position, compared = 0;
    json_array_foreach(json_object_get(expected, "tensors"), position, wanted) {
        const char *crc = json_string_value(json_object_get(wanted, "crc32"));
        if (!crc) continue;
        const char *name = json_string_value(json_object_get(wanted, "name"));
        const maploc_tensor *tensor = find(model, name);
        void *values = read_values(tensor);
        if (crc32_z(0, values, tensor->nbytes) != strtoul(crc, NULL, 16))
            fail_msg("%s: %s has other values than in PyTorch", fixture, name);
        free(values);
        compared++;
    }
    json_decref(expected);
    assert_true(compared > 0);
}

void assert_window(const sample *file, const maploc_checkpoint *model, size_t layer,
                   size_t first_row, size_t first_column) {
    const maploc_tensor *tensor = layer_of(model, layer);
    void *values = read_values(tensor);
    assert_sample_window(file, layer, first_row, first_column, tensor, values);
    free(values);
}

void assert_layer(const sample *file, const maploc_checkpoint *model, size_t layer,
                  maploc_device device) {
    assert_device(layer_of(model, layer)->device, device);
    assert_int_equal(layer_of(model, layer)->numel, file->rows * file->columns);
    assert_window(file, model, layer, 0, 0);
}

void assert_sample(const sample *file, const maploc_checkpoint *model, maploc_device device) {
    for (size_t layer = 0; layer < file->count; layer++) assert_layer(file, model, layer, device);
}
