#include "base/cpus.h"

#include "base/cgroup.h"
#include "base/checked.h"

#include <sched.h>
#include <unistd.h>

size_t ml_usable_cpus(void) {
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
#endif
    return cpus > 1 ? ml_min((size_t)cpus, ml_own_cgroup_cpus()) : 1;
}
