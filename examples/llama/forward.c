#include "forward.h"

#include "ranks.h"

#include <cblas.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

static float *floats(int count) {
    return allocate((size_t)count, sizeof(float));
}

llama_state llama_begin(const llama_model *model, int capacity) {
    int keys = model->kv_heads * model->head_size;
    size_t positions = (size_t)model->layer_count * (size_t)capacity;
    return (llama_state){.model = model,
                         .capacity = capacity,
                         .cache = allocate(positions, 2 * (size_t)keys * sizeof(float)),
                         .hidden = allocate((size_t)capacity, (size_t)model->width * sizeof(float)),
                         .normed = floats(model->width),
                         .change = floats(model->width),
                         .qkv = floats(model->heads * model->head_size + 2 * keys),
                         .scores = floats(capacity),
                         .gate_up = floats(2 * model->mlp_width),
                         .logits = floats(model->vocabulary)};
}

void llama_end(llama_state *state) {
    float *all[] = {state->cache, state->hidden, state->normed,  state->change,
                    state->qkv,   state->scores, state->gate_up, state->logits};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) free(all[i]);
}

static float *hidden_at(const llama_state *state, int position) {
    return state->hidden + (ptrdiff_t)position * state->model->width;
}

static void multiply(const maploc_tensor *matrix, const float *x, float *y) {
    int rows = (int)matrix->shape[0], columns = (int)matrix->shape[1];
    cblas_sgemv(CblasRowMajor, CblasNoTrans, rows, columns, 1, matrix->data, columns, x, 1, 0, y,
                1);
}

/* y = matrix * rms_norm(hidden) */
static void project(llama_state *state, const float *hidden, const maploc_tensor *norm,
                    const maploc_tensor *matrix, float *y) {
    const float *gain = norm->data;
    int width = state->model->width;
    double mean_square = cblas_dsdot(width, hidden, 1, hidden, 1) / width;
    float scale = (float)(1 / sqrt(mean_square + state->model->norm_epsilon));
    for (int i = 0; i < width; i++) state->normed[i] = hidden[i] * scale * gain[i];
    multiply(matrix, state->normed, y);
}

/* hidden += matrix * x, where each rank has some of the columns. */
static void add_to_hidden(llama_state *state, float *hidden, const maploc_tensor *matrix,
                          const float *x) {
    int width = state->model->width;
    multiply(matrix, x, state->change);
    ranks_add_up(state->change, width);
    cblas_saxpy(width, 1, state->change, 1, hidden, 1);
}

/* Rotary position embedding, which pairs the two halves of each head. */
static void rotate(const llama_model *model, int position, float *heads, int count) {
    int size = model->head_size, half = size / 2;
    for (int i = 0; i < half; i++) {
        double angle = position * pow(model->rope_theta, -(double)i / half);
        cblas_srot(count, heads + i, size, heads + half + i, size, (float)cos(angle),
                   (float)-sin(angle));
    }
}

static void softmax(float *scores, int count) {
    float most = scores[0], total = 0;
    for (int i = 1; i < count; i++) most = fmaxf(most, scores[i]);
    for (int i = 0; i < count; i++) total += scores[i] = expf(scores[i] - most);
    cblas_sscal(count, 1 / total, scores, 1);
}

static void attend(llama_state *state, int layer_number, int position) {
    const llama_model *model = state->model;
    const llama_layer *layer = &model->layers[layer_number];
    int size = model->head_size, queries = model->heads * size, keys = model->kv_heads * size;
    int pitch = 2 * keys, seen = position + 1;
    float *hidden = hidden_at(state, position);
    float *cache = state->cache + (ptrdiff_t)layer_number * state->capacity * pitch;

    project(state, hidden, layer->attention_norm, layer->qkv, state->qkv);
    rotate(model, position, state->qkv, model->heads + model->kv_heads);
    cblas_scopy(pitch, state->qkv + queries, 1, cache + (ptrdiff_t)position * pitch, 1);
    for (ptrdiff_t head = 0; head < model->heads; head++) {
        float *query = state->qkv + head * size; /* the head's result replaces it */
        const float *key = cache + head * model->kv_heads / model->heads * size;
        cblas_sgemv(CblasRowMajor, CblasNoTrans, seen, size, 1 / sqrtf((float)size), key, pitch,
                    query, 1, 0, state->scores, 1);
        softmax(state->scores, seen);
        cblas_sgemv(CblasRowMajor, CblasTrans, seen, size, 1, key + keys, pitch, state->scores, 1,
                    0, query, 1);
    }
    add_to_hidden(state, hidden, layer->out, state->qkv);
}

static void feed_forward(llama_state *state, const llama_layer *layer, float *hidden) {
    int inner = state->model->mlp_width;
    float *gate = state->gate_up, *up = gate + inner;
    project(state, hidden, layer->mlp_norm, layer->gate_up, state->gate_up);
    for (int i = 0; i < inner; i++) up[i] *= gate[i] / (1 + expf(-gate[i]));
    add_to_hidden(state, hidden, layer->down, up);
}

void llama_feed(llama_state *state, const int *tokens, int count) {
    const llama_model *model = state->model;
    int first = state->length;
    state->length += count;

    llama_wait(model, model->embedding->name);
    const float *embedding = model->embedding->data;
    for (int i = 0; i < count; i++)
        cblas_scopy(model->width, embedding + (ptrdiff_t)tokens[i] * model->width, 1,
                    hidden_at(state, first + i), 1);

    for (int layer = 0; layer < model->layer_count; layer++) {
        char component[32];
        snprintf(component, sizeof component, "layers.%d", layer);
        llama_wait(model, component);
        for (int position = first; position < state->length; position++) {
            attend(state, layer, position);
            feed_forward(state, &model->layers[layer], hidden_at(state, position));
        }
    }
}

const float *llama_logits(llama_state *state, int position) {
    const llama_model *model = state->model;
    llama_finish(model); /* these are its last weights */
    project(state, hidden_at(state, position), model->final_norm, model->head, state->logits);
    return state->logits;
}
