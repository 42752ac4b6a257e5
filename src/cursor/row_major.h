/* Any tensor as the pieces that give its values in row-major order. The elements of a packed dtype
 * come as their bytes. */
#ifndef ML_CURSOR_ROW_MAJOR_H
#define ML_CURSOR_ROW_MAJOR_H

#include "plan/plan.h"

/* Whether the tensor is one of the plan's, with a name or without. The plan may be NULL. */
bool ml_plan_has_tensor(const ml_plan *plan, const maploc_tensor *tensor);

/* The tensor is either one of the plan's, or has its values at `data`. New pieces are made in the
 * assembler's arena. A tensor that is empty or was saved on meta has none. */
maploc_status ml_row_major_pieces(const ml_plan *plan, const maploc_tensor *tensor,
                                  ml_assembler *assembler, ml_pieces *pieces, maploc_error *error);

#endif
