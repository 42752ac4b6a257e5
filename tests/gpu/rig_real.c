/* The rig for real GPUs. No test can run it without one, so it holds as little as it can. */
#include "gpu/gpu.h"

#include <cuda.h>

#include <dlfcn.h>
#include <stdio.h>

/* The runtime cannot say whether a context exists without making it; the driver can. It is looked
 * up by name, so that this program starts on a machine without one. */
bool rig_has_context(int gpu) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    assert_non_null(driver);
    CUresult (*get_device)(CUdevice *, int) = dlsym(driver, "cuDeviceGet");
    CUresult (*get_state)(CUdevice, unsigned *, int *) =
        dlsym(driver, "cuDevicePrimaryCtxGetState");
    assert_true(get_device && get_state);
    CUdevice device;
    unsigned flags;
    int active;
    assert_int_equal(get_device(&device, gpu), CUDA_SUCCESS);
    assert_int_equal(get_state(device, &flags, &active), CUDA_SUCCESS);
    dlclose(driver);
    return active;
}

/* GPU 0 comes last, which leaves it current. */
int rig_begin(void **state) {
    for (int gpu = last_gpu(); gpu >= 0; gpu--) {
        if (gpu > 0 && !rig_has_context(gpu)) continue;
        assert_cuda(cudaSetDevice(gpu));
        assert_cuda(cudaDeviceReset());
    }
    return 0;
}

int rig_end(void **state) {
    return cudaGetLastError() == cudaSuccess ? 0 : -1;
}

bool rig_introduce(void) {
    char name[256];
    maploc_error error;
    int gpu = 0;
    for (; maploc_device_describe(maploc_cuda(gpu), name, sizeof name, &error) == MAPLOC_OK; gpu++)
        printf("cuda:%d is %s\n", gpu, name);
    if (gpu == 0) printf("skipped: %s\n", error.message);
    return gpu > 0;
}

bool rig_sees_pending_copies(void) {
    return false;
}
