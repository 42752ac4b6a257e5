/* What would end inference with "Expected all tensors to be on the same device". */
#ifndef ML_CHECK_CHECK_H
#define ML_CHECK_CHECK_H

#include "format/index.h"
#include "plan/plan.h"

/* Adds a note for each device in a .pt2 archive, and in TorchScript code and attributes. */
maploc_status ml_note_devices(const maploc_index *index, const maploc_options *options,
                              maploc_report *report, maploc_error *error);

/* `input` is normalized, and `options` have been through ml_options_read. */
maploc_status ml_check_placement(const maploc_index *index, maploc_map map, maploc_device input,
                                 const maploc_options *options, const ml_facts *facts,
                                 maploc_report *report, maploc_error *error);

#endif
