/* Whether jobs read through the page cache, or past it ("direct").
 *
 * Direct reads load a cold file a little sooner, but leave it cold: four processes then fetch it
 * from the disk four times, and a restart does so again. So by default they serve only where the
 * cache could not keep the file anyway. */
#ifndef ML_TRANSFER_CACHING_H
#define ML_TRANSFER_CACHING_H

#include "transfer/schedule.h"

/* Sets `direct` of the jobs, and `reads_direct` and `waits_for_disk` of the schedule. */
void ml_choose_caching(ml_schedule *schedule, const ml_work *work, maploc_read_mode mode);

#endif
