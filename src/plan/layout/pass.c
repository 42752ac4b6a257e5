#include "plan/layout/pass.h"

#include "base/dtype.h"
#include "base/geometry.h"

maploc_status ml_pass_put(ml_pass *pass, ml_span name, const ml_entry *entry) {
    return name.start && ML_PUSH(&pass->results, (ml_listed){name.start, name.length, entry}) &&
                   ML_PUSH(&pass->positions, pass->position)
               ? MAPLOC_OK
               : ml_fail_memory(pass->draft->error);
}

maploc_status ml_pass_put_as(ml_pass *pass, const ml_template *name, const ml_entry *entry) {
    return ml_pass_put(pass, ml_template_fill(name, &pass->captures, ml_listing_arena(pass->draft)),
                       entry);
}

maploc_status ml_pass_find(ml_pass *pass, const ml_template *template, ml_span *name,
                           size_t *position) {
    *name = ml_template_fill(template, &pass->captures, &pass->draft->scratch);
    if (!name->start) return ml_fail_memory(pass->draft->error);
    *position = ml_table_find(ml_listing_table(&pass->draft->listing), name->start, name->length);
    return MAPLOC_OK;
}

maploc_status ml_pass_blame(ml_pass *pass, const ml_listed *tensor, maploc_status status) {
    if (status != MAPLOC_OK && status != MAPLOC_ERROR_OUT_OF_MEMORY)
        ml_error_prepend(pass->draft->error, "tensor \"%.200s\" %s: ", tensor->name,
                         ml_shape_name(&tensor->entry->tensor).text);
    return status;
}

maploc_status ml_pass_use(ml_pass *pass, size_t position) {
    ml_listed tensor = ml_listing_at(&pass->draft->listing, position);
    const char *why = ml_dtype_packing(tensor.entry->tensor.dtype) > 1 ? "its elements share bytes"
                      : tensor.entry->dependent_count ? "it has scales and zero points per channel"
                                                      : NULL;
    pass->used.items[position] = true;
    if (!why) return ml_listing_note_gone(pass->draft, tensor.entry);
    ml_error_set(pass->draft->error, MAPLOC_ERROR_UNSUPPORTED,
                 "%s, so a layout can only rename it; narrow the template", why);
    return ml_pass_blame(pass, &tensor, MAPLOC_ERROR_UNSUPPORTED);
}
