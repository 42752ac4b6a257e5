#include "cursor/row_major.h"

#include "base/geometry.h"

bool ml_plan_has_tensor(const ml_plan *plan, const maploc_tensor *tensor) {
    return plan &&
           ((uintptr_t)tensor - (uintptr_t)plan->tensors) / sizeof *tensor < plan->tensor_count;
}

/* `first` says where the view's first element is, and how it is converted. */
static maploc_status of_view(const maploc_tensor *view, ml_piece first, ml_arena *arena,
                             ml_pieces *pieces, maploc_error *error) {
    ml_box box;
    ml_box_of_view(&box, view);
    ml_piece *piece = ml_arena_copy(arena, &first, sizeof first);
    if (!piece || !ml_piece_set_box(piece, &box, arena)) return ml_fail_memory(error);
    *pieces = (ml_pieces){piece, 1};
    return MAPLOC_OK;
}

/* Moves the start of the run that fills a view's buffer to the view's first element. A run that
 * converts nothing counts in bytes, since views of several dtypes may share it, so it is first made
 * to count in the view's elements. */
static ml_piece first_in_run(const maploc_tensor *view, ml_piece run) {
    size_t size = maploc_dtype_size(view->dtype);
    if (!ml_converts(&run.conversion)) {
        run.from = run.from * maploc_dtype_size(run.conversion.from) / size;
        run.conversion.from = run.conversion.to = view->dtype;
    }
    run.from += ml_tensor_offset_bytes(view) / size;
    return run;
}

/* Closes the gaps that a binding's row_pitch leaves. */
static maploc_status join_rows(const maploc_tensor *tensor, ml_assembler *assembler,
                               ml_pieces *pieces, maploc_error *error) {
    uint64_t row = (uint64_t)tensor->shape[tensor->ndim - 1];
    const ml_dim dims[] = {
        ml_whole_dim(tensor->numel / row, row),
        {.length = (uint64_t)tensor->stride[tensor->ndim - 2], .count = row, .stride = 1}};
    ML_TRY(ml_assembler_add(assembler, *pieces, dims, 2, 0, error));
    ml_piece *joined;
    maploc_status status = ml_assembler_finish(assembler, &joined, &pieces->count, error);
    pieces->items = joined;
    return status;
}

maploc_status ml_row_major_pieces(const ml_plan *plan, const maploc_tensor *tensor,
                                  ml_assembler *assembler, ml_pieces *pieces, maploc_error *error) {
    *pieces = (ml_pieces){0};
    if (tensor->numel == 0) return MAPLOC_OK;
    if (!ml_plan_has_tensor(plan, tensor)) {
        ml_piece first = {.origin = {.memory = tensor->data, .device = tensor->device},
                          .conversion = {.from = tensor->dtype, .to = tensor->dtype}};
        return tensor->data ? of_view(tensor, first, assembler->arena, pieces, error) : MAPLOC_OK;
    }
    const ml_buffer *buffer = &plan->work.buffers[tensor->storage];
    for (size_t i = 0; i < buffer->piece_count; i++)
        if (!buffer->pieces[i].origin.record->source) return MAPLOC_OK;
    if (buffer->pieces == &plan->runs[tensor->storage])
        return of_view(tensor, first_in_run(tensor, *buffer->pieces), assembler->arena, pieces,
                       error);
    *pieces = (ml_pieces){buffer->pieces, buffer->piece_count};
    return tensor->contiguous ? MAPLOC_OK : join_rows(tensor, assembler, pieces, error);
}
