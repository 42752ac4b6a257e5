/* How much of the machine the process may use. */
#ifndef ML_BASE_CPUS_H
#define ML_BASE_CPUS_H

#include <stddef.h>

/* At least 1. Follows CPU affinity and cgroup quotas, which sysconf does not. */
size_t ml_usable_cpus(void);

#endif
