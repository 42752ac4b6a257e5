/* Runs a Llama, one token at a time. Each rank computes its own heads and its part of each MLP, and
 * the ranks add up what those contribute. */
#ifndef EXAMPLES_LLAMA_FORWARD_H
#define EXAMPLES_LLAMA_FORWARD_H

#include "model.h"

typedef struct llama_state {
    const llama_model *model;
    int position, capacity;
    float *cache; /* the keys and then the values, of each position of each layer */
    float *hidden, *normed, *change, *qkv, *scores, *gate_up, *logits;
} llama_state;

/* For at most `capacity` tokens. */
llama_state llama_begin(const llama_model *model, int capacity);
void llama_end(llama_state *state);

/* Takes the next token, and gives the logits of the one after it. */
const float *llama_step(llama_state *state, int token);

#endif
