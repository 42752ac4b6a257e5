/* Building a maploc_report. */
#ifndef ML_BASE_REPORT_H
#define ML_BASE_REPORT_H

#include "base/error.h"

maploc_status ml_report_new(maploc_report **report, maploc_error *error);

/* Copies `finding` with its text, and gives it the message, made printable. */
maploc_status ml_report_add(maploc_report *report, const maploc_finding *finding,
                            maploc_error *error, const char *format, ...) ML_PRINTF(4);

/* Puts `text` before the message of each finding from position `first` on. */
maploc_status ml_report_prepend(maploc_report *report, size_t first, const char *text,
                                maploc_error *error);

maploc_status ml_report_add_all(maploc_report *report, const maploc_report *other,
                                maploc_error *error);

#endif
