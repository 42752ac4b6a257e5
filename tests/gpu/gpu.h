/* What the GPU cases share. Bytes are read back with the runtime itself, not with the library, and
 * on a stream of their own, so that reading waits for no copy that the library left in flight. */
#ifndef TESTS_GPU_GPU_H
#define TESTS_GPU_GPU_H

#include "gpu/rig.h"
#include "support/sample.h"

#include <cuda_runtime_api.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)
#define assert_device(got, wanted)                                                                 \
    assert_string_equal(maploc_device_name(got).text, maploc_device_name(wanted).text)

/* Cases use the last GPU, so that a call that strays to GPU 0 shows. */
int last_gpu(void);
void skip_unless_gpus(int count);

/* These make the GPU current. Memory is filled with `value`; the caller frees it with cudaFree. */
char *gpu_memory(int gpu, size_t nbytes, int value);
cudaStream_t gpu_stream(int gpu);
size_t gpu_free_bytes(int gpu);

/* Checks that `data` is on the device, and gives a copy for the caller to free. */
void *read_bytes(const void *data, maploc_device device, size_t nbytes);
void *read_values(const maploc_tensor *tensor);

/* Paths of fixtures are relative to this folder, which it makes the working directory. */
void enter_fixtures(void);

/* Options with a new workspace, which the caller frees. */
maploc_options with_workspace(uint32_t threads, size_t staging_bytes);

maploc_checkpoint *load(const char *path, maploc_map map, const maploc_options *options);
maploc_checkpoint *load_to(const char *path, int gpu, const maploc_options *options);
maploc_checkpoint *load_by_policy(const char *path, maploc_map map, maploc_policy *owned);
const maploc_tensor *find(const maploc_checkpoint *model, const char *name);
const maploc_tensor *layer_of(const maploc_checkpoint *model, size_t layer);

/* The values have the CRC-32 that PyTorch gave for the fixture. */
void assert_as_pytorch_has_it(const maploc_checkpoint *model, const char *fixture);

void assert_window(const sample *file, const maploc_checkpoint *model, size_t layer,
                   size_t first_row, size_t first_column);
void assert_layer(const sample *file, const maploc_checkpoint *model, size_t layer,
                  maploc_device device);
void assert_sample(const sample *file, const maploc_checkpoint *model, maploc_device device);

#endif
