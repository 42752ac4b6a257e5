/* The names in layout steps: text with captures, such as "layers.{#}.{rest}". A template that is
 * matched gives each capture its text, and the step's other templates are filled with those. */
#ifndef ML_PLAN_LAYOUT_TEMPLATE_H
#define ML_PLAN_LAYOUT_TEMPLATE_H

#include "base/arena.h"
#include "base/span.h"

enum {
    ML_MOST_CAPTURES = 16,
    ML_MOST_DIGITS = 18, /* of a number, so that it fits an int64_t */
    ML_NO_CAPTURE = -1
};

/* Captures are numbered in the order of the step's first template. While a step is read, `of` holds
 * their names; after a match, the texts that they took. */
typedef struct ml_captures {
    ml_span of[ML_MOST_CAPTURES];
    int count;
} ml_captures;

typedef struct ml_template {
    const char *text;
    const struct ml_template_part *parts;
    size_t part_count;
    unsigned captures; /* a bit for each capture that it uses */
    unsigned numbers;  /* those of the bits that are a {#} */
} ml_template;

/* Borrows the text. A step's first template declares the captures in `known`, which starts zeroed;
 * the others may use only those. The second {#} of one template is the second of another. */
maploc_status ml_template_read(const char *text, bool declares, ml_captures *known, ml_arena *arena,
                               ml_template *made, maploc_error *error);

/* Whether it can be matched: it has no capture twice. */
bool ml_template_is_pattern(const ml_template *template);

/* The whole name must match. Earlier captures take as little as they can; a number, all it can. */
bool ml_template_match(const ml_template *pattern, const char *name, size_t length,
                       ml_captures *found);

/* Ended by NUL. Its text is NULL when out of memory. */
ml_span ml_template_fill(const ml_template *template, const ml_captures *captures, ml_arena *arena);

#endif
