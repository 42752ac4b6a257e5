/* The pickle machine alone. */
#include "pickle/pickle.h"
#include "fuzz/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ml_graph graph = {.values_left = 1 << 16, .trace = size % 2};
    ml_pickle_input input = ml_pickle_in_memory(data, size);
    ml_node *root = NULL;
    maploc_error error;
    ml_error_clear(&error);
    require_outcome(ml_pickle_load(&graph, &input, &root, &error) == MAPLOC_OK ? root : NULL,
                    &error);
    REQUIRE(input.position <= size);
    ml_graph_free(&graph);
    return 0;
}
