/* Runs a Llama, one layer at a time. Each rank computes its own heads and its part of each MLP, and
 * the ranks add up what those contribute. */
#ifndef EXAMPLES_LLAMA_FORWARD_H
#define EXAMPLES_LLAMA_FORWARD_H

#include "model.h"

typedef struct llama_state {
    const llama_model *model;
    int length, capacity; /* in tokens */
    float *cache;         /* the keys and then the values, of each position of each layer */
    float *hidden;        /* of each position */
    float *normed, *change, *qkv, *scores, *gate_up, *logits;
} llama_state;

/* For at most `capacity` tokens. */
llama_state llama_begin(const llama_model *model, int capacity);
void llama_end(llama_state *state);

/* Takes the next tokens. All of them pass one layer before the next is waited for, so a prompt is
 * computed while the model is still on its way. */
void llama_feed(llama_state *state, const int *tokens, int count);

/* The logits of the token that follows the one at a position. */
const float *llama_logits(llama_state *state, int position);

#endif
