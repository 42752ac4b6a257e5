/* What a plan may ask about devices. */
#include "api/plan.h"
#include "base/checked.h"
#include "base/device_name.h"
#include "base/sized.h"
#include "transfer/workspace.h"

/* Kept free on a real GPU, for streams and for what its allocator cannot hand out in one piece. */
#define RESERVED_SHARE 32
#define LARGEST_RESERVE (256 * ML_MIB)

static int real_count(void *context, maploc_error *reason) {
    (void)context;
    return ml_gpu_backend.count(reason);
}

static int real_current(void *context) {
    (void)context;
    return ml_gpu_backend.current();
}

static maploc_status real_bytes(void *pool, int gpu, uint64_t *usable, maploc_error *error) {
    uint64_t total;
    maploc_status status = ml_device_memory(pool, ml_gpu(gpu), usable, &total, error);
    if (status != MAPLOC_OK && ml_device_refused(error)) {
        ml_error_clear(error); /* it gives not even a context, which is an answer */
        *usable = 0;
        return MAPLOC_OK;
    }
    if (status == MAPLOC_OK) *usable -= ml_min(*usable / RESERVED_SHARE, LARGEST_RESERVE);
    return status;
}

static int assumed_count(void *machine, maploc_error *reason) {
    int count = ((const maploc_machine *)machine)->gpu_count;
    if (count == 0) ml_error_set(reason, MAPLOC_ERROR_NO_DEVICE, "none is assumed");
    return count;
}

static int assumed_current(void *machine) {
    return ((const maploc_machine *)machine)->current_gpu;
}

static maploc_status assumed_bytes(void *machine, int gpu, uint64_t *usable, maploc_error *error) {
    (void)error;
    *usable = ((const maploc_machine *)machine)->gpu_bytes[gpu];
    return MAPLOC_OK;
}

maploc_status ml_facts_from_options(const maploc_options *options, maploc_machine *machine,
                                    ml_facts *facts, maploc_error *error) {
    *facts = (ml_facts){.granularities = ml_device_granularities(),
                        .gpu_count = real_count,
                        .current_gpu = real_current,
                        .gpu_bytes = real_bytes,
                        .context = ml_workspace_pool(options->workspace)};
    if (!options->machine) return MAPLOC_OK;
    ML_TRY(ml_sized_read(options->machine, machine, sizeof *machine,
                         ML_SIZE_THROUGH(maploc_machine, gpu_bytes), "maploc_machine", error));
    bool has_current = machine->current_gpu >= 0 && machine->current_gpu < machine->gpu_count;
    if (machine->gpu_count != 0 && (!machine->gpu_bytes || !has_current))
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "a maploc_machine needs gpu_bytes for each of its gpu_count GPUs, and one "
                       "of them as current_gpu");
    *facts = (ml_facts){.granularities = ml_device_granularities(),
                        .gpu_count = assumed_count,
                        .current_gpu = assumed_current,
                        .gpu_bytes = assumed_bytes,
                        .assumed = true,
                        .context = machine};
    return MAPLOC_OK;
}
