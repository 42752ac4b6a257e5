/* Loads new weights straight into an engine's fused q, k and v matrix. A load that fails half-way
 * leaves its target undefined, so the engine fills a spare matrix and swaps on success. */
#include "common/show.h"

#include <stdio.h>

enum {
    PARTS = 3,
    WIDTH = 32
};

typedef struct fused {
    float part[PARTS][WIDTH][WIDTH];
} fused;

static const char *const names[PARTS] = {"layers.0.q_proj.weight", "layers.0.k_proj.weight",
                                         "layers.0.v_proj.weight"};

static bool reload(fused *qkv, const char *path) {
    maploc_policy *policy = maploc_policy_new();
    if (!policy) return false;
    for (size_t i = 0; i < PARTS; i++) {
        /* For a matrix in GPU memory, set .device too. Without .shape, a smaller tensor would be
         * taken, and would fill only a part. */
        maploc_binding binding = {.size = sizeof binding,
                                  .data = qkv->part[i],
                                  .capacity = sizeof qkv->part[i],
                                  .dtype = MAPLOC_FLOAT32,
                                  .shape = (const int64_t[]){WIDTH, WIDTH},
                                  .ndim = 2};
        maploc_policy_bind(policy, names[i], &binding, 0);
        maploc_policy_only(policy, names[i], 0);
    }
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.policy = policy;
    maploc_error error;
    maploc_checkpoint *model = maploc_load(path, maploc_map_none(), &options, &error);
    maploc_policy_free(policy);
    if (!model) {
        show_error(&error);
        return false;
    }
    maploc_close(model); /* the weights stay: the memory is the engine's */
    return true;
}

/* Multiplies the input 0, 1, 2... by the matrix, and prints the sums of q, k and v. */
static void serve(const fused *qkv) {
    for (size_t i = 0; i < PARTS; i++) {
        double sum = 0;
        for (int row = 0; row < WIDTH; row++)
            for (int x = 0; x < WIDTH; x++) sum += (double)qkv->part[i][row][x] * x;
        printf("  %c %.3f", "qkv"[i], sum);
    }
    printf("\n");
}

int main(int argc, char **argv) {
    if (argc < 2) return show_usage(argv[0], "CHECKPOINT...");

    static fused matrices[2];
    int live = 0, status = 0;
    for (int i = 1; i < argc; i++) {
        bool loaded = reload(&matrices[!live], argv[i]);
        if (loaded) live = !live;
        if (!loaded) status = 1;
        printf("%s %s\n", loaded ? "Serving" : "Keeping the old weights, not", argv[i]);
        serve(&matrices[live]);
    }
    return status;
}
