/* The stage that names the saved tensors from which each derived tensor is read. They are taken
 * from its pieces, so a part of a join lists only the sources of that part. */
#include "plan/draft.h"

#include <stdlib.h>

typedef struct collector {
    ml_table seen; /* the addresses of the names, which each saved tensor has to itself */
    ML_VECTOR(const char *) names;
} collector;

static bool add_names(collector *collect, ml_pieces pieces) {
    for (size_t i = 0; i < pieces.count; i++) {
        const char *const *name = &pieces.items[i].name;
        if (i > 0 && *name == pieces.items[i - 1].name) continue;
        size_t at = ml_table_add(&collect->seen, name, sizeof *name, collect->names.count);
        if (at == ML_NOT_FOUND || (at == collect->names.count && !ML_PUSH(&collect->names, *name)))
            return false;
    }
    return true;
}

static bool list_sources(collector *collect, ml_pieces pieces, maploc_tensor *tensor,
                         ml_arena *arena) {
    collect->names.count = 0;
    bool listed = add_names(collect, pieces);
    for (const ml_piece *piece = pieces.items; listed && piece < pieces.items + pieces.count;
         piece++)
        if (piece->scale && (piece == pieces.items || piece->scale != piece[-1].scale))
            listed = add_names(collect, piece->scale->pieces);
    ml_table_free(&collect->seen);
    tensor->source_count = collect->names.count;
    tensor->sources =
        ml_arena_copy(arena, collect->names.items, collect->names.count * sizeof(char *));
    return listed && tensor->sources;
}

maploc_status ml_list_sources(ml_draft *draft) {
    collector collect = {0};
    bool listed = true;
    for (size_t i = 0; listed && draft->policy->steps.count > 0 && i < draft->named_count; i++)
        if (draft->items[i].entry->derived && draft->items[i].pieces.count > 0)
            listed = list_sources(&collect, draft->items[i].pieces, &draft->tensors[i],
                                  &draft->plan->arena);
    free(collect.names.items);
    return listed ? MAPLOC_OK : ml_fail_memory(draft->error);
}
