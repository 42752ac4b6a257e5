/* The sites of exported programs, as uses of a device. */
#ifndef ML_CHECK_EXPORTED_USES_H
#define ML_CHECK_EXPORTED_USES_H

#include "check/use.h"

void ml_use_in_program(const ml_programs *programs, const ml_program_site *site, ml_use *use);

/* Passes on each site that is reported. */
maploc_status ml_search_programs(const ml_search *in, maploc_error *error);

#endif
