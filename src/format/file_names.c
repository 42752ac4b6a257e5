#include "format/file_names.h"

#include "base/checked.h"
#include "base/text.h"

#include <string.h>

/* For the first `length` bytes of the text. */
static bool part_ends_with(const char *text, size_t length, const char *end) {
    return length >= strlen(end) && memcmp(text + length - strlen(end), end, strlen(end)) == 0;
}

bool ml_stays_in_folder(const char *name, size_t length) {
    if (length == 0 || strlen(name) != length || name[0] == '/') return false;
    if (length > 2 && name[1] == ':' && name[2] == '/') return false; /* "C:/" */
    for (const char *dots = strstr(name, ".."); dots; dots = strstr(dots + 1, ".."))
        if ((dots == name || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0')) return false;
    return true;
}

size_t ml_checkpoint_stem(const char *name, size_t length) {
    static const char *const extensions[] = {".safetensors", ".bin", ".pt",         ".pth",
                                             ".ckpt",        ".ptl", ".jit",        ".pt.tar",
                                             ".pth.tar",     ".pt2", ".torchscript"};
    for (size_t i = 0; i < ML_COUNT_OF(extensions); i++)
        if (part_ends_with(name, length, extensions[i])) return length - strlen(extensions[i]);
    return 0;
}

static void cut_out(char *text, size_t start, size_t end) {
    memmove(text + start, text + end, strlen(text + end) + 1);
}

/* Takes a checkpoint's extension out of the text: off its end, or from before a variant. */
static bool cut_extension(char *text, bool before_variant) {
    const char *dot = strrchr(text, '.');
    size_t end = !before_variant ? strlen(text) : dot ? (size_t)(dot - text) : 0;
    size_t stem = ml_checkpoint_stem(text, end);
    if (stem) cut_out(text, stem, end);
    return stem > 0;
}

/* Takes out ".index.json", or what stands around the variant in ".index.fp16.json". */
static bool cut_index(char *text) {
    static const char mark[] = ".index";
    if (!ml_ends_with(text, ".json")) return false;
    *strrchr(text, '.') = '\0';
    size_t end = strlen(text);
    const char *dot = strrchr(text, '.');
    if (!part_ends_with(text, end, mark) && dot) end = (size_t)(dot - text);
    if (!part_ends_with(text, end, mark) || end == strlen(mark)) return false;
    bool has_variant = text[end] != '\0';
    cut_out(text, end - strlen(mark), end);
    bool has_format = cut_extension(text, false) || cut_extension(text, true);
    return has_format || !has_variant;
}

/* Takes out "-00001-of-00002". */
static bool cut_shard_number(char *text) {
    static const char digits[] = "0123456789", mark[] = "-of-";
    for (const char *of = strstr(text, mark); of; of = strstr(of + 1, mark)) {
        size_t middle = (size_t)(of - text), start = middle,
               count = strspn(of + strlen(mark), digits);
        while (start > 0 && strchr(digits, text[start - 1])) start--;
        if (start == middle || count == 0) continue;
        cut_out(text, start - (start > 0 && text[start - 1] == '-'), middle + strlen(mark) + count);
        cut_extension(text, false); /* as in "model.safetensors-00001-of-00002.safetensors" */
        return true;
    }
    return false;
}

bool ml_file_name_parse(const char *name, ml_arena *arena, ml_file_name *parsed) {
    static const char prefix[] = "pytorch_";
    *parsed = (ml_file_name){0};
    char *model = ml_arena_text(arena, name, strlen(name));
    if (!model) return false;
    if (ml_ends_with(name, ".json")) {
        /* TensorFlow's and Flax's indexes look alike. */
        if (strstr(name, ".h5.") || strstr(name, ".msgpack.") || !cut_index(model)) return true;
        parsed->is_index = true;
    } else {
        if (!cut_extension(model, false)) return true;
        parsed->is_shard = cut_shard_number(model);
    }
    if (strlen(model) > strlen(prefix) && ml_starts_with(model, prefix)) model += strlen(prefix);
    parsed->safetensors = strstr(name, ".safetensors") != NULL;
    /* Only these two formats have variants: "run.best.pt" is no lesser form of "run.pt". */
    const char *dot = strrchr(model, '.');
    parsed->is_variant = dot && (parsed->safetensors || strstr(name, ".bin"));
    parsed->model = model;
    parsed->family =
        parsed->is_variant ? ml_arena_text(arena, model, (size_t)(dot - model)) : model;
    return parsed->family != NULL;
}
