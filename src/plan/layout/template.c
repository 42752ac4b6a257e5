#include "plan/layout/template.h"

#include "base/checked.h"

#include <string.h>

/* Text to be taken as it is, and then a capture or the end. */
typedef struct ml_template_part {
    ml_span text;
    int capture;
} part;

static bool is_number(ml_span name) {
    return name.length == 1 && *name.start == '#';
}

/* The `ordinal`th capture of that name, or the last where there are fewer. */
static int find_capture(const ml_captures *known, ml_span name, int ordinal) {
    int found = ML_NO_CAPTURE;
    for (int i = 0; i < known->count && ordinal >= 0; i++) {
        if (known->of[i].length != name.length ||
            memcmp(known->of[i].start, name.start, name.length) != 0)
            continue;
        found = i;
        ordinal--;
    }
    return found;
}

static maploc_status add_capture(ml_template *made, ml_span name, bool declares, ml_captures *known,
                                 int *capture, maploc_error *error) {
    *capture = find_capture(known, name, is_number(name) ? __builtin_popcount(made->numbers) : 0);
    if (declares && (*capture == ML_NO_CAPTURE || is_number(name))) {
        if (known->count == ML_MOST_CAPTURES)
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "the template \"%.200s\" has more than %d captures", made->text,
                           ML_MOST_CAPTURES);
        known->of[ *capture = known->count++] = name;
    }
    if (*capture == ML_NO_CAPTURE)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "the template \"%.200s\" has {%.*s}, which the step's first template lacks",
                       made->text, (int)ml_min(name.length, 100), name.start);
    made->captures |= 1u << *capture;
    if (is_number(name)) made->numbers |= 1u << *capture;
    return MAPLOC_OK;
}

maploc_status ml_template_read(const char *text, bool declares, ml_captures *known, ml_arena *arena,
                               ml_template *made, maploc_error *error) {
    size_t most = 1, length = strlen(text);
    for (const char *at = text; *at; at++) most += *at == '{';
    part *parts = ML_NEW(arena, part, most);
    char *plain = ML_NEW(arena, char, length + 1);
    if (!parts || !plain) return ml_fail_memory(error);
    *made = (ml_template){.text = text, .parts = parts, .part_count = 1};
    *parts = (part){{plain, 0}, ML_NO_CAPTURE};
    for (const char *at = text; *at; at++) {
        bool is_brace = *at == '{' || *at == '}';
        if (!is_brace || at[1] == *at) {
            at += is_brace;
            *plain++ = *at;
            parts->text.length++;
            continue;
        }
        ml_span name = {at + 1, strcspn(at + 1, "{}")};
        if (*at == '}' || name.length == 0 || name.start[name.length] != '}')
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "the template \"%.200s\" has a stray brace; write a capture as {name} "
                           "or {#}, and a brace itself twice",
                           text);
        ML_TRY(add_capture(made, name, declares, known, &parts->capture, error));
        *++parts = (part){{plain, 0}, ML_NO_CAPTURE};
        made->part_count++;
        at += name.length + 1;
    }
    return MAPLOC_OK;
}

bool ml_template_is_pattern(const ml_template *template) {
    return (size_t)__builtin_popcount(template->captures) == template->part_count - 1;
}

typedef struct attempt {
    const ml_template *pattern;
    const char *end;
    ml_captures *found;
    /* For each capture but the numbers: a start from which no length gave a match. No later start
     * can give one either. Without this, a match would cost the name's length to the power of the
     * number of captures. */
    const char *hopeless_from[ML_MOST_CAPTURES];
} attempt;

/* Gives a capture its next length, after 0 at first. False when none is left. */
static bool lengthen(attempt *match, int capture) {
    ml_span *taken = &match->found->of[capture];
    size_t left = (size_t)(match->end - taken->start);
    if (match->pattern->numbers >> capture & 1) {
        if (taken->length > 0) return --taken->length > 0;
        while (taken->length < ml_min(left, ML_MOST_DIGITS) && taken->start[taken->length] >= '0' &&
               taken->start[taken->length] <= '9')
            taken->length++;
        return taken->length > 0;
    }
    const char **hopeless = &match->hopeless_from[capture];
    if (*hopeless && taken->start >= *hopeless) return false;
    do taken->length++;
    while (taken->length < left && (taken->start[taken->length] & 0xc0) == 0x80); /* inside UTF-8 */
    if (taken->length > left) *hopeless = taken->start;
    return taken->length <= left;
}

static bool has_text(const char *at, const char *end, ml_span text) {
    return (size_t)(end - at) >= text.length &&
           (text.length == 0 || (*at == *text.start && memcmp(at, text.start, text.length) == 0));
}

bool ml_template_match(const ml_template *pattern, const char *name, size_t length,
                       ml_captures *found) {
    const part *first = pattern->parts, *last = first + pattern->part_count - 1;
    if (first == last)
        return length == first->text.length && has_text(name, name + length, first->text);
    if (length < first->text.length + last->text.length) return false;
    attempt match = {.pattern = pattern, .end = name + length - last->text.length, .found = found};
    if (!has_text(name, match.end, first->text) || !has_text(match.end, name + length, last->text))
        return false;
    found->of[first->capture] = (ml_span){name + first->text.length, 0};
    for (const part *now = first;;) {
        if (!lengthen(&match, now->capture)) {
            if (now == first) return false;
            now--;
            continue;
        }
        const char *at = found->of[now->capture].start + found->of[now->capture].length;
        if (now + 1 == last) {
            if (at == match.end) return true;
        } else if (has_text(at, match.end, now[1].text)) {
            now++;
            found->of[now->capture] = (ml_span){at + now->text.length, 0};
        }
    }
}

static ml_span captured(const part *of, const ml_captures *captures) {
    return of->capture == ML_NO_CAPTURE ? (ml_span){"", 0} : captures->of[of->capture];
}

ml_span ml_template_fill(const ml_template *template, const ml_captures *captures,
                         ml_arena *arena) {
    const part *end = template->parts + template->part_count;
    size_t length = 0;
    for (const part *each = template->parts; each < end; each++)
        length += each->text.length + captured(each, captures).length;
    char *name = ML_NEW(arena, char, length + 1), *at = name;
    for (const part *each = template->parts; name && each < end; each++) {
        ml_span text = captured(each, captures);
        at = mempcpy(mempcpy(at, each->text.start, each->text.length), text.start, text.length);
    }
    return (ml_span){name, length};
}
