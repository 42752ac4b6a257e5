/* Loads for against_torch.py, many in one process. It first prints how many GPUs it has. Then each
 * line of JSON on standard input is a load, and gets a line with the error or the tensors. */
#include <maploc/maploc.h>

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#ifdef HAVE_SIMULATED_GPUS
#include <cuda_runtime_api.h>
#endif

enum {
    MOST_BINDINGS = 8,
    MOST_DIMS = 64,
    FILLING = 0xa5 /* of bound memory before the load */
};

static void require(bool holds) {
    if (!holds) abort();
}

static json_int_t integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

#ifdef HAVE_SIMULATED_GPUS
static void copy(maploc_device gpu, void *to, const void *from, size_t nbytes,
                 enum cudaMemcpyKind kind) {
    cudaStream_t stream;
    require(!cudaSetDevice(gpu.index) &&
            !cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) &&
            !cudaMemcpyAsync(to, from, nbytes, kind, stream) && !cudaStreamSynchronize(stream) &&
            !cudaStreamDestroy(stream));
}
#endif

static void *filled_memory(maploc_device device, size_t nbytes) {
    void *host = malloc(nbytes), *data = host;
    require(host);
    memset(host, FILLING, nbytes);
    if (device.type == MAPLOC_DEVICE_CUDA) {
#ifdef HAVE_SIMULATED_GPUS
        require(!cudaSetDevice(device.index) && !cudaMalloc(&data, nbytes));
        copy(device, data, host, nbytes, cudaMemcpyHostToDevice);
        free(host);
#endif
    }
    return data;
}

/* Gives the CRC-32 of all of its memory, gaps included. */
static json_t *release(const maploc_binding *binding) {
    void *host = binding->data;
#ifdef HAVE_SIMULATED_GPUS
    if (binding->device.type == MAPLOC_DEVICE_CUDA) {
        host = malloc(binding->capacity);
        require(host);
        copy(binding->device, host, binding->data, binding->capacity, cudaMemcpyDeviceToHost);
        require(!cudaFree(binding->data));
    }
#endif
    uLong crc = crc32_z(0, host, binding->capacity);
    free(host);
    return json_integer((json_int_t)crc);
}

static maploc_binding bind(maploc_policy *policy, const json_t *asked) {
    const json_t *lengths = json_object_get(asked, "shape");
    int64_t shape[MOST_DIMS];
    maploc_binding binding = {.size = sizeof binding,
                              .capacity = (size_t)integer(asked, "capacity"),
                              .dtype = maploc_dtype_parse(text(asked, "dtype")),
                              .row_pitch = (size_t)integer(asked, "row_pitch"),
                              .shape = lengths ? shape : NULL,
                              .ndim = json_array_size(lengths)};
    require(binding.ndim <= MOST_DIMS &&
            maploc_device_parse(text(asked, "device"), &binding.device, NULL) == MAPLOC_OK);
    for (size_t i = 0; i < binding.ndim; i++)
        shape[i] = json_integer_value(json_array_get(lengths, i));
    binding.data = filled_memory(binding.device, binding.capacity);
    maploc_policy_bind(policy, text(asked, "name"), &binding, 0);
    binding.shape = NULL;
    return binding;
}

static uint32_t digest_of(const maploc_tensor *tensor) {
    uint32_t digest = 0;
    require(tensor && (tensor->device.type == MAPLOC_DEVICE_META ||
                       maploc_digest(tensor, &digest, NULL) == MAPLOC_OK));
    return digest;
}

static json_t *describe(const maploc_tensor *tensor) {
    json_t *shape = json_array(), *sources = json_array();
    for (size_t i = 0; i < tensor->ndim; i++)
        json_array_append_new(shape, json_integer(tensor->shape[i]));
    for (size_t i = 0; i < tensor->source_count; i++)
        json_array_append_new(sources, json_string(tensor->sources[i]));
    return json_pack("{ss ss so so sb sb sI}", "dtype", maploc_dtype_name(tensor->dtype), "device",
                     maploc_device_name(tensor->device).text, "shape", shape, "sources", sources,
                     "row_major", tensor->contiguous, "verified", tensor->verified, "crc32",
                     (json_int_t)digest_of(tensor));
}

/* Waits from the back. Each tensor must have its final values as soon as it is handed out. */
static maploc_checkpoint *load_in_background(const maploc_plan *plan, maploc_error *error) {
    maploc_checkpoint *model = maploc_start(plan, error);
    if (!model) return NULL;
    uint64_t early = 0, late = 0;
    for (size_t i = maploc_tensor_count(model); i-- > 0;)
        early += digest_of(maploc_wait_tensor(model, maploc_tensor_at(model, i)->name, error));
    require(maploc_finish(model, error) == MAPLOC_OK);
    for (size_t i = 0; i < maploc_tensor_count(model); i++)
        late += digest_of(maploc_tensor_at(model, i));
    require(early == late);
    return model;
}

static maploc_checkpoint *load_and_move(const json_t *asked, const maploc_options *options,
                                        maploc_error *error) {
    maploc_store store = *maploc_local_store();
    store.read_bytes = (uint64_t)integer(asked, "read_bytes");
    maploc_index *index = maploc_open_store(&store, text(asked, "path"), options, error);
    if (!index) return NULL;
    maploc_plan *plan =
        maploc_plan_new(index, maploc_map_string(text(asked, "device")), options, error);
    maploc_index_close(index);
    if (!plan) return NULL;
    maploc_checkpoint *model = integer(asked, "background") ? load_in_background(plan, error)
                                                            : maploc_carry_out(plan, error);
    maploc_plan_free(plan);
    maploc_device then;
    if (model && text(asked, "move")) {
        require(maploc_device_parse(text(asked, "move"), &then, NULL) == MAPLOC_OK);
        maploc_move(model, NULL, then, options, error);
    }
    return model;
}

static json_t *load(const json_t *asked) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_read_json(policy, text(asked, "policy"), strlen(text(asked, "policy")));
    const json_t *to_bind = json_object_get(asked, "bindings");
    maploc_binding bindings[MOST_BINDINGS];
    size_t binding_count = json_array_size(to_bind);
    require(binding_count <= MOST_BINDINGS);
    for (size_t i = 0; i < binding_count; i++)
        bindings[i] = bind(policy, json_array_get(to_bind, i));

    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.policy = policy;
    options.threads = (uint32_t)integer(asked, "threads");
    options.staging_bytes = (size_t)integer(asked, "staging_bytes");
    options.verify = (maploc_verify)integer(asked, "verify");
    options.mmap = integer(asked, "mmap");
    options.read_mode = (maploc_read_mode)integer(asked, "read_mode");
    options.separate_storages = integer(asked, "separate_storages");
    maploc_error error;
    maploc_checkpoint *model = load_and_move(asked, &options, &error);

    json_t *tensors = json_object(), *bound = json_array();
    for (size_t i = 0; i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        json_object_set_new(tensors, tensor->name, describe(tensor));
    }
    maploc_close(model);
    maploc_policy_free(policy);
    for (size_t i = 0; i < binding_count; i++) json_array_append_new(bound, release(&bindings[i]));
    return json_pack("{ss ss so so}", "status", maploc_status_name(error.code), "message",
                     error.message, "tensors", tensors, "bound", bound);
}

int main(void) {
    printf("%d\n", maploc_cuda_device_count());
    char *line = NULL;
    size_t capacity = 0;
    while (fflush(stdout) == 0 && getline(&line, &capacity, stdin) > 0) {
        json_t *asked = json_loads(line, 0, NULL);
        require(asked);
        json_t *answer = load(asked);
        json_dumpf(answer, stdout, 0);
        putchar('\n');
        json_decref(answer);
        json_decref(asked);
    }
    free(line);
    return 0;
}
