#include "catalog/entry.h"

#include "base/dtype.h"
#include "base/geometry.h"

#include <string.h>

bool ml_saved_on_meta(const ml_storage *storage) {
    return !storage->record.source && ((storage->record.size > 0 && !storage->assembled) ||
                                       strncmp(storage->saved, "meta", 4) == 0);
}

ml_conversion ml_view_conversion(const ml_entry *entry, const ml_storage *storage) {
    maploc_dtype dtype = entry->tensor.dtype;
    return (ml_conversion){.from = dtype,
                           .to = dtype,
                           .swap = storage->swapped && maploc_dtype_size(dtype) > 1,
                           .conjugate =
                               entry->conjugate && ml_dtype_kind_of(dtype) == ML_KIND_COMPLEX,
                           .negate = entry->negate};
}

bool ml_entry_pieces(const ml_entry *entry, const ml_storage *storage, ml_arena *arena,
                     ml_pieces *pieces) {
    const maploc_tensor *view = &entry->tensor;
    *pieces = entry->pieces;
    if (pieces->items || view->numel == 0) return true;
    ml_piece *piece = ML_NEW(arena, ml_piece, 1);
    if (!piece) return false;
    piece->name = view->saved_name;
    piece->origin.record = &storage->record;
    piece->conversion = ml_view_conversion(entry, storage);
    piece->from = ml_tensor_offset_bytes(view) / maploc_dtype_size(view->dtype);
    *pieces = (ml_pieces){piece, 1};
    ml_box box;
    ml_box_of_view(&box, view);
    return ml_piece_set_box(piece, &box, arena);
}
