/* The GPU runs that need the CUDA runtime or a workspace:
 *
 *   bench_gpu copy FILE        the floor: the file's bytes, already pinned, in one copy
 *   bench_gpu workspace FILE   one timed load with a workspace that has served before
 *   bench_gpu warm|cold FILE THREADS,STAGING_BYTES...
 *                              a line for each such setting, with a workspace
 */
#include "library.h"

#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <math.h>
#include <unistd.h>
#include <zlib.h>

enum {
    WARM_LOADS = 3, /* for one setting */
    SAMPLE = 16     /* as in plain_files.py: reading all tensors back would take most of the time */
};

static const char *path;

static void require_cuda(cudaError_t status) {
    snprintf(error.message, sizeof error.message, "CUDA: %s", cudaGetErrorString(status));
    require(status == cudaSuccess);
}

static void require_file(bool worked) {
    if (worked) return;
    perror(path);
    exit(1);
}

static void copy(void *to, const void *from, size_t nbytes, cudaStream_t stream) {
    require_cuda(cudaMemcpyAsync(to, from, nbytes, cudaMemcpyDefault, stream));
    require_cuda(cudaStreamSynchronize(stream));
}

static void time_one_copy(void) {
    FILE *file = fopen(path, "rb");
    require_file(file && fseek(file, 0, SEEK_END) == 0);
    size_t nbytes = (size_t)ftell(file);
    void *pinned = NULL, *on_gpu = NULL;
    cudaStream_t stream;
    require_cuda(cudaHostAlloc(&pinned, nbytes, cudaHostAllocDefault));
    require_cuda(cudaMalloc(&on_gpu, nbytes));
    require_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    /* Wakes the link, with other bytes than the digest will look for. */
    copy(on_gpu, memset(pinned, 1, nbytes), nbytes, stream);
    require_file(fseek(file, 0, SEEK_SET) == 0 && fread(pinned, 1, nbytes, file) == nbytes);
    fclose(file);

    moment start = start_measuring();
    copy(on_gpu, pinned, nbytes, stream);
    moment end = stop_measuring();

    wait_for_the_others();
    copy(memset(pinned, 0, nbytes), on_gpu, nbytes, stream);
    print_result(start, end, (uint32_t)crc32_z(0, pinned, nbytes));
    require_cuda(cudaStreamDestroy(stream));
    require_cuda(cudaFree(on_gpu));
    require_cuda(cudaFreeHost(pinned));
}

static maploc_checkpoint *load(const maploc_options *options) {
    maploc_checkpoint *model = maploc_load(path, maploc_map_string("cuda"), options, &error);
    require(model);
    return model;
}

/* A first load, of the tensors that the pattern takes, pins the workspace's memory. */
static void add_used_workspace(maploc_options *options, const char *pattern) {
    options->workspace = maploc_workspace_new(options, &error);
    require(options->workspace);
    maploc_options first = *options;
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_only(policy, pattern, 0);
    first.policy = policy;
    maploc_close(load(&first));
    maploc_policy_free(policy);
}

static void time_with_workspace(void) {
    maploc_options options = MAPLOC_OPTIONS_INIT;
    add_used_workspace(&options, "");
    moment start = start_measuring();
    maploc_checkpoint *model = load(&options);
    moment end = stop_measuring();

    wait_for_the_others();
    print_result(start, end, digest_of(model, 1));
    maploc_close(model);
    maploc_workspace_free(options.workspace);
}

static void drop_from_cache(void) {
    int descriptor = open(path, O_RDONLY);
    require_file(descriptor >= 0);
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    close(descriptor);
}

/* Prints the fastest load's seconds, and the last one's digest. All settings run in one process,
 * since making a context takes many times as long as a load. */
static void time_setting(char *setting, bool cold) {
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.threads = (uint32_t)strtoul(setting, &setting, 10);
    options.staging_bytes = *setting ? strtoul(setting + 1, NULL, 10) : 0;
    add_used_workspace(&options, "embed");
    maploc_checkpoint *model = NULL;
    double fastest = INFINITY;
    for (int i = 0; i < (cold ? 1 : WARM_LOADS); i++) {
        maploc_close(model);
        if (cold) drop_from_cache();
        double start = seconds_now();
        model = load(&options);
        double seconds = seconds_now() - start;
        if (seconds < fastest) fastest = seconds;
    }
    printf("%.6f %u\n", fastest, (unsigned)digest_of(model, SAMPLE));
    fflush(stdout);
    maploc_close(model);
    maploc_workspace_free(options.workspace);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    path = argv[2];
    if (strcmp(argv[1], "copy") == 0) {
        time_one_copy();
    } else if (strcmp(argv[1], "workspace") == 0) {
        time_with_workspace();
    } else {
        for (int i = 3; i < argc; i++) time_setting(argv[i], strcmp(argv[1], "cold") == 0);
    }
    return 0;
}
