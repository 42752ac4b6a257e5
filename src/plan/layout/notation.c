#include "plan/layout/notation.h"

#include "base/checked.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_AXES = 64,
    UNKNOWN = -1
};

static const char ellipsis[] = "...";

typedef struct axis {
    const char *name;
    size_t dim;   /* on its side, with the ellipsis counted as one */
    size_t other; /* on the right side: its position on the left */
    int64_t size; /* on the left side: as given, or UNKNOWN */
} axis;

typedef struct side {
    axis axes[MOST_AXES];
    size_t count, ndim;
    size_t ellipsis;      /* its position, or MOST_AXES */
    bool ellipsis_joined; /* it stands in brackets */
} side;

struct ml_notation {
    const char *text;
    side left, right;
};

#define refuse(error, ...) ml_fail(error, MAPLOC_ERROR_ARGUMENT, __VA_ARGS__)

static size_t find_axis(const side *in, const char *name) {
    size_t at = 0;
    while (at < in->count && strcmp(in->axes[at].name, name) != 0) at++;
    return at;
}

static size_t name_length(const char *text, const char *end) {
    if (strncmp(text, ellipsis, 3) == 0) return 3;
    const char *at = text;
    while (at < end && (*at == '_' || (*at & 0x80) || (*at >= '0' && *at <= '9') ||
                        ((*at | 0x20) >= 'a' && (*at | 0x20) <= 'z')))
        at++;
    return (size_t)(at - text);
}

static maploc_status add_axis(side *to, const char *name, bool in_brackets, maploc_error *error) {
    if (strcmp(name, "1") == 0) return MAPLOC_OK;
    if (*name >= '0' && *name <= '9')
        return refuse(error, "has the number %.40s; name that axis, and give its length in sizes",
                      name);
    if (find_axis(to, name) < to->count)
        return refuse(error, "has \"%.100s\" twice on one side", name);
    if (to->count == MOST_AXES) return refuse(error, "has more than %d axes", MOST_AXES);
    if (strcmp(name, ellipsis) == 0) {
        to->ellipsis = to->count;
        to->ellipsis_joined = in_brackets;
    }
    to->axes[to->count++] = (axis){.name = name, .dim = to->ndim, .size = UNKNOWN};
    return MAPLOC_OK;
}

static maploc_status read_side(side *made, const char *at, const char *end, ml_arena *arena,
                               maploc_error *error) {
    bool in_brackets = false;
    made->ellipsis = MOST_AXES;
    for (size_t length; at < end; at += ml_max(length, 1)) {
        length = name_length(at, end);
        if (length > 0) {
            const char *name = ml_arena_text(arena, at, length);
            if (!name) return ml_fail_memory(error);
            ML_TRY(add_axis(made, name, in_brackets, error));
        } else if (*at == (in_brackets ? ')' : '(')) {
            in_brackets = !in_brackets;
        } else if (*at == ' ') {
            continue;
        } else {
            return refuse(error, "has a \"%c\" where a name should be; brackets do not nest", *at);
        }
        made->ndim += !in_brackets;
    }
    return in_brackets ? refuse(error, "lacks a closing bracket") : MAPLOC_OK;
}

static maploc_status link_sides(ml_notation *notation, maploc_error *error) {
    side *left = &notation->left, *right = &notation->right;
    if (left->ellipsis_joined) return refuse(error, "has \"...\" in brackets on its left side");
    for (size_t i = 0; i < left->count; i++)
        if (find_axis(right, left->axes[i].name) == right->count)
            return refuse(error, "has \"%.100s\" only on its left side", left->axes[i].name);
    for (size_t i = 0; i < right->count; i++)
        if ((right->axes[i].other = find_axis(left, right->axes[i].name)) == left->count)
            return refuse(error, "has \"%.100s\" only on its right side", right->axes[i].name);
    return MAPLOC_OK;
}

static maploc_status give_sizes(side *left, const maploc_axis_size *sizes, size_t count,
                                maploc_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (!sizes || !sizes[i].name) return refuse(error, "is given NULL in its sizes");
        size_t at = find_axis(left, sizes[i].name);
        if (at == left->count || at == left->ellipsis)
            return refuse(error, "has no axis \"%.100s\", which its sizes name", sizes[i].name);
        if (sizes[i].length < 0)
            return refuse(error, "is given a negative size for \"%.100s\"", sizes[i].name);
        left->axes[at].size = sizes[i].length;
    }
    for (size_t i = 0; i < left->count; i++)
        for (size_t j = i + 1; j < left->count && left->axes[j].dim == left->axes[i].dim; j++)
            if (left->axes[i].size == UNKNOWN && left->axes[j].size == UNKNOWN)
                return refuse(error, "needs the length of \"%.100s\" or \"%.100s\" in its sizes",
                              left->axes[i].name, left->axes[j].name);
    return MAPLOC_OK;
}

static maploc_status read_all(ml_notation *notation, const maploc_axis_size *sizes,
                              size_t size_count, ml_arena *arena, maploc_error *error) {
    const char *text = notation->text, *arrow = strstr(text, "->");
    if (!arrow) return refuse(error, "lacks its \"->\", as in \"o i -> i o\"");
    ML_TRY(read_side(&notation->left, text, arrow, arena, error));
    ML_TRY(read_side(&notation->right, arrow + 2, text + strlen(text), arena, error));
    ML_TRY(link_sides(notation, error));
    return give_sizes(&notation->left, sizes, size_count, error);
}

maploc_status ml_notation_read(const char *text, const maploc_axis_size *sizes, size_t size_count,
                               ml_arena *arena, const ml_notation **made, maploc_error *error) {
    ml_notation *notation = ML_NEW(arena, ml_notation, 1);
    if (notation) notation->text = ml_arena_text(arena, text, strlen(text));
    if (!notation || !notation->text) return ml_fail_memory(error);
    *made = notation;
    maploc_status status = read_all(notation, sizes, size_count, arena, error);
    if (status == MAPLOC_ERROR_ARGUMENT) ml_error_prepend(error, "the notation \"%.200s\" ", text);
    return status;
}

/* Where a side's dimension is, once its ellipsis stands for `further` dimensions. */
static size_t expanded_dim(const side *of, size_t dim, size_t further) {
    bool after =
        of->ellipsis < of->count && !of->ellipsis_joined && dim > of->axes[of->ellipsis].dim;
    return after ? dim + further - 1 : dim;
}

/* Sets the lengths of the `count` factors of one dimension. */
static maploc_status divide(const ml_notation *notation, const axis *axes, size_t count, size_t dim,
                            int64_t length, ml_factor *factors, maploc_error *error) {
    uint64_t known = 1;
    ml_factor *unknown = NULL;
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        factors[i] = (ml_factor){.length = (uint64_t)axes[i].size, .from_dim = dim};
        if (axes[i].size == UNKNOWN)
            unknown = &factors[i];
        else if (!ml_multiply(known, factors[i].length, &known))
            fits = false;
    }
    fits &= unknown ? known > 0 && (uint64_t)length % known == 0 : known == (uint64_t)length;
    if (fits && unknown) unknown->length = (uint64_t)length / known;
    if (fits) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_MISMATCH,
                   "\"%.200s\" needs dimension %zu to be %s%" PRIu64 " long, and it is %" PRId64,
                   notation->text, dim, unknown ? "a multiple of " : "", known, length);
}

static maploc_status find_factors(const ml_notation *notation, const maploc_tensor *tensor,
                                  size_t further, ml_factor *factors, maploc_error *error) {
    const side *left = &notation->left;
    for (size_t dim = 0, first = 0, end = 0; dim < left->ndim; dim++, first = end) {
        while (end < left->count && left->axes[end].dim == dim) end++;
        size_t at = expanded_dim(left, dim, further);
        if (first < end && first == left->ellipsis) {
            for (size_t i = at; i < at + further; i++)
                *factors++ = (ml_factor){.length = (uint64_t)tensor->shape[i], .from_dim = i};
            continue;
        }
        ML_TRY(divide(notation, &left->axes[first], end - first, at, tensor->shape[at], factors,
                      error));
        factors += end - first;
    }
    return MAPLOC_OK;
}

maploc_status ml_notation_apply(const ml_notation *notation, const maploc_tensor *tensor,
                                ml_arena *arena, ml_arrangement *made, maploc_error *error) {
    const side *left = &notation->left, *right = &notation->right;
    bool open = left->ellipsis < left->count;
    size_t named = left->ndim - open, further = tensor->ndim - named;
    if (tensor->ndim < named || (!open && further > 0))
        return ml_fail(error, MAPLOC_ERROR_MISMATCH, "\"%.200s\" takes %s%zu dimension%s",
                       notation->text, open ? "at least " : "", named, named == 1 ? "" : "s");
    size_t count = left->count - open + further, *order = ML_NEW(arena, size_t, count);
    *made = (ml_arrangement){ML_NEW(arena, ml_factor, count), order, count,
                             expanded_dim(right, right->ndim, further)};
    if (!order || !made->factors) return ml_fail_memory(error);
    ML_TRY(find_factors(notation, tensor, further, made->factors, error));
    for (const axis *each = right->axes; each < right->axes + right->count; each++) {
        size_t first = each->other > left->ellipsis ? each->other + further - 1 : each->other;
        for (size_t i = 0; i < (each->other == left->ellipsis ? further : 1); i++) {
            made->factors[first + i].to_dim =
                expanded_dim(right, each->dim, further) + (right->ellipsis_joined ? 0 : i);
            *order++ = first + i;
        }
    }
    return MAPLOC_OK;
}
