/* Continues a sequence of token ids with a Llama, loaded from a folder or a URL through one policy
 * file. Each layer runs as soon as it has arrived; --load-first shows what that saves. model.c
 * loads the model and forward.c runs it. ../README.md says how to get one.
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
#include <time.h>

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

static double seconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char **argv) {
    bool with_logits = false, load_first = false;
    for (; argc > 1; argc--) {
        if (strcmp(argv[argc - 1], "--logits") == 0)
            with_logits = true;
        else if (strcmp(argv[argc - 1], "--load-first") == 0)
            load_first = true;
        else
            break;
    }
    int given = argc - 4, rank, world;
    if (given < 1)
        return show_usage(argv[0], "FOLDER POLICY COUNT TOKEN... [--logits] [--load-first]");
    ranks_begin(&rank, &world);
    int total = given + number_below(argv[3], MOST_NEW_TOKENS);
    double began = seconds();
    llama_model model = llama_load(argv[1], argv[2], rank, world, !load_first);
    double ready = seconds();
    int *tokens = allocate((size_t)total + 1, sizeof *tokens);
    for (int i = 0; i < given; i++) tokens[i] = number_below(argv[4 + i], model.vocabulary);

    llama_state state = llama_begin(&model, total);
    llama_feed(&state, tokens, given);
    for (int i = with_logits ? 0 : given - 1; i < total; i++) {
        if (i >= given) llama_feed(&state, &tokens[i], 1);
        const float *logits = llama_logits(&state, i);
        if (i + 1 >= given) tokens[i + 1] = likeliest(logits, model.vocabulary);
        if (i + 1 == given && rank == 0)
            fprintf(stderr, "began to compute after %.3f s, first token after %.3f s\n",
                    ready - began, seconds() - began);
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
