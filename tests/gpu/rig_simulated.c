#include "gpu/rig.h"
#include "simulated/simulated.h"

#include <stdio.h>
#include <stdlib.h>

/* GPU_CASES_ON_ONE_GPU rehearses the most common real machine. */
int rig_begin(void **state) {
    sim_reset(getenv("GPU_CASES_ON_ONE_GPU") ? 1 : 3, (uint64_t)8 << 30);
    return 0;
}

int rig_end(void **state) {
    return sim_is_clean() ? 0 : -1;
}

bool rig_introduce(void) {
    puts("On the simulated runtime: no GPU takes part.");
    return true;
}

bool rig_has_context(int gpu) {
    return sim_look().gpus[gpu].has_context;
}

bool rig_sees_pending_copies(void) {
    return sim_look().pending_copies > 0;
}
