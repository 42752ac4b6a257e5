#include "model/input_slabs.h"

#include "base/checked.h"
#include "base/device_name.h"
#include "base/error.h"
#include "device/device.h"
#include "model/kept.h"

#include <assert.h>
#include <stdlib.h>

#define SLAB_UNIT (2 * ML_MIB) /* a GPU's page: a smaller slab would save nothing */
#define MOST_HELD_BYTES (ML_MOST_INPUT_SLABS * SLAB_UNIT)

void ml_input_slabs_drop(ml_input_slabs *slabs) {
    ml_holds_drop(slabs->unused, slabs->count);
    free(slabs->unused);
    slabs->unused = NULL;
    slabs->count = slabs->nbytes = 0;
}

static maploc_status allocate(maploc_device device, size_t nbytes, const maploc_options *options,
                              ml_hold *slab, maploc_error *error) {
    ml_allocation allocation;
    ML_TRY(ml_allocate(&(ml_work){.slabs = &(ml_slab){device, nbytes}, .slab_count = 1}, options,
                       &allocation, error));
    *slab = (ml_hold){.data = allocation.memories[0]->data, .nbytes = nbytes};
    bool taken = ml_hold_take(slab, allocation.memories[0]);
    ml_allocation_free(&allocation);
    return taken ? MAPLOC_OK : ml_fail_memory(error);
}

/* Makes a buffer of the start of `unused`, which loses those bytes. */
static maploc_status cut(ml_hold *unused, maploc_device device, size_t nbytes,
                         maploc_buffer **buffer, maploc_error *error) {
    ML_TRY(ml_kept_new(&(ml_hold){unused->usage, unused->data, nbytes}, device, buffer, error));
    size_t used = ml_round_up(nbytes, ml_gpu_backend.granularity.alignment);
    assert(used <= unused->nbytes);
    unused->data += used;
    unused->nbytes -= used;
    return MAPLOC_OK;
}

/* In a slab that nothing else holds, and that the buffer's free therefore frees. */
static maploc_status take_alone(maploc_device device, size_t nbytes, const maploc_options *options,
                                maploc_buffer **buffer, maploc_error *error) {
    ml_hold slab = {0};
    if (nbytes) ML_TRY(allocate(device, nbytes, options, &slab, error));
    maploc_status status = ml_kept_new(&slab, device, buffer, error);
    ml_holds_drop(&slab, 1);
    return status;
}

static maploc_status take_new(ml_input_slabs *slabs, maploc_device device, size_t nbytes,
                              const maploc_options *options, maploc_buffer **buffer,
                              maploc_error *error) {
    size_t slab_bytes = ml_round_up(nbytes, SLAB_UNIT);
    bool fits = slabs->unused && slabs->nbytes + slab_bytes <= MOST_HELD_BYTES;
    ml_hold *unused = fits ? slabs->unused : calloc(ML_MOST_INPUT_SLABS, sizeof *unused);
    if (!unused) return ml_fail_memory(error);
    ml_hold slab = {0};
    maploc_status status = allocate(device, slab_bytes, options, &slab, error);
    if (status == MAPLOC_OK) status = cut(&slab, device, nbytes, buffer, error);
    if (status != MAPLOC_OK) {
        ml_holds_drop(&slab, 1);
        if (!fits) free(unused);
        return status;
    }
    if (!fits) {
        ml_kept_adopt(*buffer, slabs->unused, slabs->count);
        slabs->unused = unused;
        slabs->count = slabs->nbytes = 0;
    }
    slabs->unused[slabs->count] = slab;
    slabs->devices[slabs->count++] = device;
    slabs->nbytes += slab_bytes;
    return MAPLOC_OK;
}

static maploc_status take_on_gpu(ml_input_slabs *slabs, maploc_device device, size_t nbytes,
                                 const maploc_options *options, maploc_buffer **buffer,
                                 maploc_error *error) {
    for (size_t i = 0; i < slabs->count; i++)
        if (maploc_device_equal(slabs->devices[i], device) && nbytes <= slabs->unused[i].nbytes)
            return cut(&slabs->unused[i], device, nbytes, buffer, error);
    maploc_status status = nbytes <= MOST_HELD_BYTES
                               ? take_new(slabs, device, nbytes, options, buffer, error)
                               : take_alone(device, nbytes, options, buffer, error);
    if (status != MAPLOC_ERROR_OUT_OF_MEMORY || !ml_device_refused(error)) return status;
    /* Waiting is better than failing for memory that only freed inputs take up. */
    ml_error_clear(error);
    ml_input_slabs_drop(slabs);
    return take_alone(device, nbytes, options, buffer, error);
}

maploc_status ml_input_slabs_take(ml_input_slabs *slabs, maploc_device device, size_t nbytes,
                                  const maploc_options *options, maploc_buffer **buffer,
                                  maploc_error *error) {
    if (!ml_is_gpu(device) || nbytes == 0)
        return take_alone(device, nbytes, options, buffer, error);
    pthread_mutex_lock(&slabs->lock);
    maploc_status status = take_on_gpu(slabs, device, nbytes, options, buffer, error);
    pthread_mutex_unlock(&slabs->lock);
    return status;
}
