/* Prints the rows and the first value of fc.weight. It is both C and C++. */
#include <maploc/remote.h>
#include <stdio.h>

int main(int argc, char **argv) {
    maploc_index *index = argc == 2 ? maploc_remote_open(argv[1], NULL, NULL, NULL) : NULL;
    maploc_checkpoint *model =
        index ? maploc_load_index(index, maploc_map_none(), NULL, NULL) : NULL;
    const maploc_tensor *weight = maploc_find(model, "fc.weight");
    if (weight) printf("%d %g\n", (int)weight->shape[0], *(const float *)weight->data);
    maploc_close(model);
    maploc_index_close(index);
    return weight ? 0 : 1;
}
