/* bench_open FILE: one timed opening. The count of its tensors stands for the digest. */
#include "library.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    moment start = start_measuring();
    maploc_index *index = maploc_open(argv[1], NULL, &error);
    moment end = stop_measuring();
    require(index);
    wait_for_the_others();
    print_result(start, end, (uint32_t)maploc_index_tensor_count(index));
    maploc_index_close(index);
    return 0;
}
