/* The groups of cases. Each runs its own and gives the number that failed. */
#ifndef TESTS_GPU_CASES_CASES_H
#define TESTS_GPU_CASES_CASES_H

#include "gpu/gpu.h"

int run_load_cases(void);
int run_conversion_cases(void);
int run_layout_cases(void);
int run_block_cases(void);
int run_distributed_cases(void);
int run_placement_cases(void);
int run_engine_cases(void);
int run_after_load_cases(void);
int run_server_cases(void);
int run_exported_cases(void);
int run_cursor_cases(void);
int run_save_cases(void);
int run_range_cases(void);
int run_background_cases(void);

#endif
