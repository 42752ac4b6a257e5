/* bench_scale WORK FILE: what one kind of work costs on a checkpoint with very many tensors or
 * values, as a line of JSON. scale_rows.py writes the files, runs this and judges the figures. */
#include "library.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_CALLS = 256, /* of work on one expert, each on another */
    TENSORS_PER_EXPERT = 6,
    TENSORS_PER_RULE = 9, /* 10,000 rules for 90,000 tensors */
    LONGEST_NAME = 128
};

static const char *path;

static void print_figure(const char *name, double value) {
    static const char *before = "{";
    printf("%s\"%s\": %.9g", before, name, value);
    before = ", ";
}

static maploc_index *open_index(void) {
    maploc_index *index = maploc_open(path, NULL, &error);
    require(index);
    return index;
}

static maploc_checkpoint *load_all(void) {
    maploc_checkpoint *model = maploc_load(path, maploc_map_string("cpu"), NULL, &error);
    require(model);
    return model;
}

/* Without what malloc merely holds on to. */
static double bytes_in_use(void) {
    malloc_trim(0);
    return (double)resident_kib() * 1024;
}

/* "model.layers.3.mlp.experts.7" for "model.layers.3.mlp.experts.7.up_proj.weight". */
static void expert_of(const maploc_tensor *tensor, char name[LONGEST_NAME]) {
    snprintf(name, LONGEST_NAME, "%s", tensor->name);
    *strrchr(name, '.') = '\0';
    *strrchr(name, '.') = '\0';
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static size_t calls_for(size_t tensors) {
    size_t experts = tensors / TENSORS_PER_EXPERT;
    snprintf(error.message, sizeof error.message, "the file has too few experts");
    require(experts > 1);
    return experts < MOST_CALLS ? experts : MOST_CALLS;
}

/* The first call stands apart, since it may build what the later ones look things up in. */
static void print_calls(double *seconds, size_t calls) {
    print_figure("first", seconds[0]);
    qsort(seconds + 1, calls - 1, sizeof *seconds, by_size);
    print_figure("later", seconds[calls / 2]);
}

static void load_experts(void) {
    maploc_index *index = open_index();
    size_t calls = calls_for(maploc_index_tensor_count(index));
    maploc_checkpoint *experts[MOST_CALLS];
    double seconds[MOST_CALLS], before = bytes_in_use(), after_first = 0;
    for (size_t call = 0; call < calls; call++) {
        char name[LONGEST_NAME];
        size_t position = maploc_index_tensor_count(index) * call / calls;
        expert_of(maploc_index_tensor_at(index, position), name);
        maploc_policy *policy = maploc_policy_new();
        maploc_policy_only(policy, name, 0);
        maploc_options options = MAPLOC_OPTIONS_INIT;
        options.policy = policy;
        double start = seconds_now();
        experts[call] = maploc_load_index(index, maploc_map_string("cpu"), &options, &error);
        seconds[call] = seconds_now() - start;
        require(experts[call]);
        maploc_policy_free(policy);
        if (call == 0) after_first = bytes_in_use();
    }
    print_calls(seconds, calls);
    print_figure("first_kept", after_first - before);
    print_figure("later_kept", (bytes_in_use() - after_first) / (double)(calls - 1));
    for (size_t call = 0; call < calls; call++) maploc_close(experts[call]);
    maploc_index_close(index);
}

static void time_on_experts(maploc_status (*work)(maploc_checkpoint *, const char *)) {
    maploc_checkpoint *model = load_all();
    size_t calls = calls_for(maploc_tensor_count(model));
    double seconds[MOST_CALLS];
    for (size_t call = 0; call < calls; call++) {
        char name[LONGEST_NAME];
        expert_of(maploc_tensor_at(model, maploc_tensor_count(model) * call / calls), name);
        double start = seconds_now();
        require(work(model, name) == MAPLOC_OK);
        seconds[call] = seconds_now() - start;
    }
    print_calls(seconds, calls);
    maploc_close(model);
}

/* To meta, the one other device that every machine has. */
static maploc_status move_away(maploc_checkpoint *model, const char *component) {
    return maploc_move(model, component, maploc_meta(), NULL, &error);
}

static maploc_status check_host_input(maploc_checkpoint *model, const char *component) {
    return maploc_check_input(model, component, maploc_cpu(), &error);
}

static void move_experts(void) {
    time_on_experts(move_away);
}

static void check_inputs(void) {
    time_on_experts(check_host_input);
}

static void get_all_keys(void) {
    maploc_checkpoint *model = load_all();
    size_t count = maploc_tensor_count(model);
    snprintf(error.message, sizeof error.message, "maploc_get misses a key");
    double start = seconds_now();
    for (size_t i = 0; i < count; i++) require(maploc_get(model, maploc_tensor_at(model, i)->name));
    double seconds = seconds_now() - start;
    print_figure("per_key", seconds / (double)count);
    maploc_close(model);
}

/* Adding the rules is timed too, or their cost could hide there. `add` gets what the names of one
 * projection start with, such as "model.layers.3.mlp.experts.7.up_proj.". */
static void time_plan(void (*add)(maploc_policy *, const char *prefix)) {
    maploc_index *index = open_index();
    maploc_policy *policy = maploc_policy_new();
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.policy = add ? policy : NULL;
    double start = seconds_now();
    for (size_t i = 0; add && i < maploc_index_tensor_count(index); i += TENSORS_PER_RULE) {
        char prefix[LONGEST_NAME];
        snprintf(prefix, sizeof prefix, "%s", maploc_index_tensor_at(index, i)->name);
        strrchr(prefix, '.')[1] = '\0';
        add(policy, prefix);
    }
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("cpu"), &options, &error);
    double seconds = seconds_now() - start;
    require(plan);
    print_figure("seconds", seconds);
    maploc_plan_free(plan);
    maploc_policy_free(policy);
    maploc_index_close(index);
}

static void add_rename(maploc_policy *policy, const char *prefix) {
    maploc_policy_rename(policy, prefix, prefix + strlen("model."), 0);
}

static void add_pattern(maploc_policy *policy, const char *prefix) {
    char pattern[LONGEST_NAME + 1];
    snprintf(pattern, sizeof pattern, "%s*", prefix);
    maploc_policy_place(policy, pattern, maploc_cpu(), 0);
}

static void plan_without_rules(void) {
    time_plan(NULL);
}

static void plan_with_renames(void) {
    time_plan(add_rename);
}

static void plan_with_patterns(void) {
    time_plan(add_pattern);
}

static void move_weights_away(void) {
    maploc_checkpoint *model = load_all();
    double before = bytes_in_use();
    require(move_away(model, "*.weight") == MAPLOC_OK);
    print_figure("freed", before - bytes_in_use());
    FILE *maps = fopen("/proc/self/maps", "r");
    require(maps);
    double lines = 0;
    for (int letter; (letter = getc(maps)) != EOF;) lines += letter == '\n';
    fclose(maps);
    print_figure("mappings", lines);
    maploc_close(model);
}

static void load_floats(void) {
    long before = peak_kib();
    maploc_checkpoint *model = load_all();
    size_t count = maploc_value_count(maploc_get(model, "losses"));
    snprintf(error.message, sizeof error.message, "no list, or no peak from the system");
    require(count && before > 0);
    print_figure("peak_per_value", (double)(peak_kib() - before) * 1024 / (double)count);
    maploc_close(model);
}

static const struct {
    const char *name;
    void (*run)(void);
} works[] = {
    {"plan", plan_without_rules},
    {"only", load_experts},
    {"move", move_experts},
    {"check_input", check_inputs},
    {"get", get_all_keys},
    {"renames", plan_with_renames},
    {"patterns", plan_with_patterns},
    {"mappings", move_weights_away},
    {"floats", load_floats},
};

int main(int argc, char **argv) {
    size_t count = sizeof works / sizeof *works;
    for (size_t i = 0; argc == 3 && i < count; i++) {
        if (strcmp(argv[1], works[i].name) != 0) continue;
        path = argv[2];
        works[i].run();
        puts("}");
        return 0;
    }
    fputs("Usage: bench_scale WORK FILE, where WORK is one of:", stderr);
    for (size_t i = 0; i < count; i++) fprintf(stderr, " %s", works[i].name);
    fputs("\n", stderr);
    return 2;
}
