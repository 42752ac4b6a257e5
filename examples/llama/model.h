/* One rank's part of a Llama: its sizes from config.json, and its weights as policy.json lays them
 * out. Matrices are row-major float32, with a row for each output. The weights load in the
 * background: their shapes are known at once, and their `data` only after a wait. */
#ifndef EXAMPLES_LLAMA_MODEL_H
#define EXAMPLES_LLAMA_MODEL_H

#include <maploc/maploc.h>

typedef struct llama_layer {
    const maploc_tensor *attention_norm, *qkv, *out;
    const maploc_tensor *mlp_norm, *gate_up, *down;
} llama_layer;

typedef struct llama_model {
    int vocabulary, width, head_size, layer_count;
    int heads, kv_heads, mlp_width; /* those of this rank */
    double norm_epsilon, rope_theta;

    maploc_checkpoint *checkpoint; /* owns the weights */
    const maploc_tensor *embedding, *final_norm, *head;
    llama_layer *layers;
} llama_model;

/* These three stop the program if they fail. `folder` may be a URL. */
llama_model llama_load(const char *folder, const char *policy_path, int rank, int world,
                       bool in_background);
void llama_wait(const llama_model *model, const char *component);
void llama_finish(const llama_model *model);

void llama_free(llama_model *model);

#endif
