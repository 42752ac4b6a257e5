#include "gpu/cases/cases.h"

int main(void) {
    if (!rig_introduce()) return 77;
    enter_fixtures();
    int failed = run_load_cases();
    failed += run_conversion_cases();
    failed += run_layout_cases();
    failed += run_block_cases();
    failed += run_distributed_cases();
    failed += run_placement_cases();
    failed += run_engine_cases();
    failed += run_after_load_cases();
    failed += run_server_cases();
    failed += run_exported_cases();
    failed += run_cursor_cases();
    failed += run_save_cases();
    failed += run_range_cases();
    failed += run_background_cases();
    return failed > 0;
}
