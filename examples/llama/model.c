#include "model.h"

#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef HAVE_REMOTE
#include <maploc/remote.h>
#endif

enum {
    LARGEST_SIZE = 1 << 20,
    LARGEST_COUNT = 1 << 12 /* of heads and of a head's size, so that products fit an int */
};

static int size_in(const maploc_config *config, const char *key, int64_t otherwise, int largest) {
    int64_t size = otherwise;
    maploc_value_int(maploc_config_get(config, key), &size);
    if (size < 1 || size > largest) stop("config.json has no usable %s", key);
    return (int)size;
}

static void require_if_given(const maploc_config *config, const char *key, const char *wanted) {
    const char *given = maploc_value_text(maploc_config_get(config, key), NULL);
    if (given && strcmp(given, wanted) != 0) stop("this program needs the %s %s", key, wanted);
}

/* Query heads share key and value heads in groups, and a rank needs both halves of a group. */
static void deal_heads(llama_model *model, int world) {
    int heads = model->heads, kv_heads = model->kv_heads;
    if (heads % kv_heads != 0 || heads % world != 0 || (kv_heads % world && world % kv_heads))
        stop("%d heads with %d key heads cannot be dealt to %d ranks", heads, kv_heads, world);
    model->heads = heads / world;
    model->kv_heads = kv_heads > world ? kv_heads / world : 1;
}

static void read_config(llama_model *model, const maploc_index *index) {
    maploc_error error;
    maploc_config *config = maploc_config_read(index, NULL, NULL, &error);
    if (!config) stop("%s", error.message);
    require_if_given(config, "model_type", "llama");
    require_if_given(config, "hidden_act", "silu");
    require_if_given(config, "rope_parameters.rope_type", "default");
    require_if_given(config, "rope_scaling.rope_type", "default");
    require_if_given(config, "rope_scaling.type", "default");

    model->vocabulary = size_in(config, "vocab_size", 0, LARGEST_SIZE);
    model->width = size_in(config, "hidden_size", 0, LARGEST_SIZE);
    model->layer_count = size_in(config, "num_hidden_layers", 0, LARGEST_SIZE);
    model->heads = size_in(config, "num_attention_heads", 0, LARGEST_COUNT);
    model->kv_heads = size_in(config, "num_key_value_heads", model->heads, LARGEST_COUNT);
    model->head_size = size_in(config, "head_dim", model->width / model->heads, LARGEST_COUNT);

    /* A key that is absent leaves the default. */
    model->norm_epsilon = 1e-6;
    model->rope_theta = 10000;
    maploc_value_float(maploc_config_get(config, "rms_norm_eps"), &model->norm_epsilon);
    maploc_value_float(maploc_config_get(config, "rope_theta"), &model->rope_theta);
    maploc_value_float(maploc_config_get(config, "rope_parameters.rope_theta"), &model->rope_theta);
    maploc_config_free(config);
}

/* A matrix, or with 0 columns a vector. */
static const maploc_tensor *weight(const llama_model *model, const char *module, int rows,
                                   int columns) {
    char name[128];
    snprintf(name, sizeof name, "%s.weight", module);
    const maploc_tensor *found = maploc_find(model->checkpoint, name);
    if (!found || found->dtype != MAPLOC_FLOAT32 || !found->contiguous ||
        found->device.type != MAPLOC_DEVICE_CPU)
        stop("the policy must give %s as row-major float32 on the CPU", name);
    if (found->ndim != (columns ? 2 : 1) || found->shape[0] != rows ||
        (columns && found->shape[1] != columns))
        stop("%s does not have the shape that config.json gives it", name);
    return found;
}

static const maploc_tensor *layer_weight(const llama_model *model, int layer, const char *module,
                                         int rows, int columns) {
    char path[96];
    snprintf(path, sizeof path, "layers.%d.%s", layer, module);
    return weight(model, path, rows, columns);
}

static void find_weights(llama_model *model) {
    int width = model->width, queries = model->heads * model->head_size;
    int qkv = queries + 2 * model->kv_heads * model->head_size;
    const maploc_tensor *down = maploc_find(model->checkpoint, "layers.0.mlp.down_proj.weight");
    if (!down || down->ndim != 2 || down->shape[1] < 1 || down->shape[1] > LARGEST_SIZE)
        stop("the policy must give each rank a part of layers.0.mlp.down_proj.weight");
    int inner = model->mlp_width = (int)down->shape[1];

    model->embedding = weight(model, "embed_tokens", model->vocabulary, width);
    model->final_norm = weight(model, "norm", width, 0);
    model->head = weight(model, "lm_head", model->vocabulary, width);
    model->layers = allocate((size_t)model->layer_count, sizeof *model->layers);
    for (int i = 0; i < model->layer_count; i++)
        model->layers[i] =
            (llama_layer){.attention_norm = layer_weight(model, i, "input_layernorm", width, 0),
                          .qkv = layer_weight(model, i, "self_attn.qkv_proj", qkv, width),
                          .out = layer_weight(model, i, "self_attn.o_proj", width, queries),
                          .mlp_norm = layer_weight(model, i, "post_attention_layernorm", width, 0),
                          .gate_up = layer_weight(model, i, "mlp.gate_up_proj", 2 * inner, width),
                          .down = layer_weight(model, i, "mlp.down_proj", width, inner)};
    if (maploc_tensor_count(model->checkpoint) != 3 + 6 * (size_t)model->layer_count)
        stop("the model has further tensors, such as biases, which this program would ignore");
}

llama_model llama_load(const char *folder, const char *policy_path, int rank, int world,
                       bool in_background) {
    llama_model model = {0};
    maploc_error error;
#ifdef HAVE_REMOTE
    maploc_index *index = maploc_remote_open(folder, NULL, NULL, &error);
#else
    maploc_index *index = maploc_open(folder, NULL, &error);
#endif
    if (!index) stop("%s", error.message);
    read_config(&model, index);
    deal_heads(&model, world);

    maploc_policy *policy = maploc_policy_new();
    if (!policy) stop("out of memory");
    maploc_policy_read_file(policy, policy_path);
    maploc_policy_rank(policy, rank, world);
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.policy = policy;
    maploc_plan *plan = maploc_plan_new(index, maploc_map_none(), &options, &error);
    if (!plan) stop("%s", error.message);
    model.checkpoint = in_background ? maploc_start(plan, &error) : maploc_carry_out(plan, &error);
    maploc_plan_free(plan);
    maploc_policy_free(policy);
    maploc_index_close(index);
    if (!model.checkpoint) stop("%s", error.message);

    find_weights(&model);
    return model;
}

void llama_wait(const llama_model *model, const char *component) {
    maploc_error error;
    if (maploc_wait(model->checkpoint, component, &error) != MAPLOC_OK) stop("%s", error.message);
}

void llama_finish(const llama_model *model) {
    maploc_error error;
    if (maploc_finish(model->checkpoint, &error) != MAPLOC_OK) stop("%s", error.message);
}

void llama_free(llama_model *model) {
    free(model->layers);
    maploc_close(model->checkpoint);
}
