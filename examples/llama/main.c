/* Continues a sequence of token ids with a Llama, loaded from its download folder through one
 * policy file. model.c loads it and forward.c runs it. ../README.md says how to get a model.
 *
 *     llama FOLDER policy.json 8 504 3575 282 4649 314
 *     mpirun -n 3 mpi_llama FOLDER policy.json 8 504 3575 282 4649 314
 */
#include "../common/show.h"
#include "forward.h"
#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_NEW_TOKENS = 1 << 20
};

static int number_below(const char *text, int end) {
    char *rest;
    long number = strtol(text, &rest, 10);
    if (rest == text || *rest || number < 0 || number >= end)
        stop("'%s' is not a number from 0 to %d", text, end - 1);
    return (int)number;
}

static int likeliest(const float *logits, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        if (logits[i] > logits[best]) best = i;
    return best;
}

static void print_logits(const float *logits, int count) {
    printf("logits:");
    for (int i = 0; i < count; i++) printf(" %.6f", logits[i]);
    putchar('\n');
}

int main(int argc, char **argv) {
    bool with_logits = argc > 1 && strcmp(argv[argc - 1], "--logits") == 0;
    int given = argc - with_logits - 4, rank, world;
    if (given < 1) return show_usage(argv[0], "FOLDER POLICY COUNT TOKEN... [--logits]");
    ranks_begin(&rank, &world);
    int total = given + number_below(argv[3], MOST_NEW_TOKENS);
    llama_model model = llama_load(argv[1], argv[2], rank, world);
    int *tokens = allocate((size_t)total + 1, sizeof *tokens);
    for (int i = 0; i < given; i++) tokens[i] = number_below(argv[4 + i], model.vocabulary);

    llama_state state = llama_begin(&model, total);
    for (int i = 0; i < total; i++) {
        const float *logits = llama_step(&state, tokens[i]);
        if (i + 1 >= given) tokens[i + 1] = likeliest(logits, model.vocabulary);
        if (with_logits && rank == 0) print_logits(logits, model.vocabulary);
    }
    if (rank == 0) {
        printf("tokens:");
        for (int i = 0; i < total; i++) printf(" %d", tokens[i]);
        putchar('\n');
    }

    llama_end(&state);
    free(tokens);
    llama_free(&model);
    ranks_end();
    return 0;
}
