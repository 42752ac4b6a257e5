/* Plans a checkpoint for writing. The plan's devices become tags and nothing is allocated on them,
 * so it is made for a machine that has every GPU. */
#include "base/device_name.h"
#include "base/report.h"
#include "write/job.h"
#include "write/retag.h"

#include <string.h>

static int count_every_gpu(void *context, maploc_error *reason) {
    (void)context;
    (void)reason;
    return ML_MOST_TAGGED_GPUS;
}

static int first_gpu(void *context) {
    (void)context;
    return 0;
}

static maploc_status endless_memory(void *context, int gpu, uint64_t *usable, maploc_error *error) {
    (void)context;
    (void)gpu;
    (void)error;
    *usable = UINT64_MAX;
    return MAPLOC_OK;
}

/* Whether the map gives a tag that a plan has no device for, such as "mps". */
static bool gives_other_tags(const ml_retag *retag, const ml_catalog *catalog) {
    if (retag->map.form != ML_MAP_DEVICE && retag->map.form != ML_MAP_DICT) return false;
    maploc_device device;
    for (size_t i = 0; i < catalog->storages.count; i++)
        if (!ml_device_from_tag(ml_retag_apply(retag, catalog->storages.items[i].saved).text,
                                &device))
            return true;
    return false;
}

/* `retag` is NULL where the plan's devices are the tags. Otherwise the map names a device that no
 * plan has, so the plan was made for the CPU, and the map is applied here. */
static maploc_status take_tags(ml_write_job *job, const ml_retag *retag, maploc_error *error) {
    if (!(job->tags = ML_NEW(&job->arena, const char *, job->count))) return ml_fail_memory(error);
    for (size_t i = 0; i < job->count; i++) {
        const maploc_tensor *tensor = &job->tensors[i];
        if (job->buffers[tensor->storage].address)
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "tensor \"%.300s\" is bound to memory, and a convert writes to a file; "
                           "give a policy without bindings",
                           tensor->name);
        ml_tag tag = retag && strcmp(tensor->rule, "map_location") == 0
                         ? ml_retag_apply(retag, tensor->saved)
                         : ml_tag_of_device(tensor->device);
        ML_TRY(ml_write_set_tag(job, i, tag.text, error));
    }
    return MAPLOC_OK;
}

static maploc_status write_plan(ml_write_job *job, const ml_plan *plan, const ml_retag *retag,
                                maploc_error *error) {
    job->plan = plan;
    job->catalog = plan->catalog;
    job->tensors = plan->tensors;
    job->count = plan->named_count;
    job->buffers = plan->work.buffers;
    job->buffer_count = plan->work.buffer_count;
    ML_TRY(ml_report_add_all(job->report, plan->warnings, error));
    ML_TRY(take_tags(job, retag, error));
    /* Records that are read in part are verified too: else the output would hide their damage. */
    if (job->options.verify == MAPLOC_VERIFY_WHOLE) job->options.verify = MAPLOC_VERIFY_ALWAYS;
    return ml_write(job, error);
}

static maploc_status plan_and_write(ml_write_job *job, maploc_map map, const ml_retag *retag,
                                    maploc_error *error) {
    ml_catalog *catalog = job->index->catalog;
    bool retags = gives_other_tags(retag, catalog);
    if (retags || map.kind == MAPLOC_MAP_NONE) map = maploc_map_device(maploc_cpu());
    maploc_options options = job->options;
    options.mmap = options.pinned = false;
    ml_plan *plan;
    ML_TRY(ml_plan_make(catalog, map, &options, retag->facts, &plan, error));
    maploc_status status = write_plan(job, plan, retags ? retag : NULL, error);
    ml_plan_release(plan);
    return status;
}

maploc_status ml_convert_index(ml_write_job *job, const maploc_index *index, maploc_map map,
                               const ml_facts *facts, maploc_error *error) {
    job->index = index;
    ML_TRY(ml_index_check_loadable(index, error));
    const ml_facts every_gpu = {.granularities = facts->granularities,
                                .gpu_count = count_every_gpu,
                                .current_gpu = first_gpu,
                                .gpu_bytes = endless_memory};
    map = ml_map_or_policys(map, job->options.policy);
    ml_retag retag;
    maploc_status status = ml_retag_read(&retag, map, facts, error);
    /* To place by memory takes GPUs of some size: the real ones, or those that are assumed. */
    if (!facts->assumed && retag.map.form < ML_MAP_AUTO) retag.facts = &every_gpu;
    if (status == MAPLOC_OK) status = plan_and_write(job, map, &retag, error);
    ml_retag_free(&retag);
    return status;
}
