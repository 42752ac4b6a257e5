/* The limits that Linux's control groups set, as a container has them. A group is also bound by the
 * groups above it. Each function gives UINT64_MAX where there is no limit. */
#ifndef ML_BASE_CGROUP_H
#define ML_BASE_CGROUP_H

#include <stdint.h>

/* The CPUs that the tightest quota allows, rounded up, for `group` in the hierarchy at `root`. */
uint64_t ml_cgroup_cpus(const char *root, const char *group);

/* The memory that can still be taken. Cached files count as free, since they give way. */
uint64_t ml_cgroup_free_bytes(const char *root, const char *group);

/* The same for the groups of this process. */
uint64_t ml_own_cgroup_cpus(void);
uint64_t ml_own_cgroup_free_bytes(void);

/* The memory that the groups of this process may have in all. */
uint64_t ml_own_cgroup_total_bytes(void);

#endif
