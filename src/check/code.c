#include "check/code.h"

#include "base/checked.h"
#include "check/operators.h"

#include <stdio.h>

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Dots count, so that a qualified name is one token, and so is a number. */
static bool is_word(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
           c == '.' || (unsigned char)c >= 0x80;
}

static bool is_quote(char c) {
    return c == '"' || c == '\'';
}

static char take(ml_code_scanner *scanner) {
    char c = *scanner->next++;
    if (c == '\n') {
        scanner->line++;
        scanner->line_start = scanner->next;
    }
    return c;
}

static void skip_space(ml_code_scanner *scanner) {
    bool in_comment = false, continued = false;
    while (scanner->next < scanner->end) {
        char c = *scanner->next;
        if (c == '\n') {
            if (scanner->depth == 0 && !continued) scanner->in_statement = false;
            in_comment = continued = false;
        } else if (c == '#') {
            in_comment = true;
        } else if (!in_comment) {
            if (c != ' ' && c != '\t' && c != '\r' && c != '\\') return;
            continued |= c == '\\';
        }
        take(scanner);
    }
}

static bool at_quotes(const ml_code_scanner *scanner, char quote, size_t count) {
    const char quotes[] = {quote, quote, quote};
    return (size_t)(scanner->end - scanner->next) >= count &&
           memcmp(scanner->next, quotes, count) == 0;
}

static void skip_string(ml_code_scanner *scanner) {
    char quote = *scanner->next;
    size_t count = at_quotes(scanner, quote, 3) ? 3 : 1;
    scanner->next += count;
    while (scanner->next < scanner->end) {
        if (at_quotes(scanner, quote, count)) {
            scanner->next += count;
            return;
        }
        if (take(scanner) == '\\' && scanner->next < scanner->end) take(scanner);
    }
}

/* A word, a string with its quotes, or one other character. Empty at the end. */
static ml_span read_token(ml_code_scanner *scanner) {
    skip_space(scanner);
    const char *start = scanner->next;
    if (start == scanner->end) return (ml_span){start, 0};
    if (is_quote(*start)) {
        skip_string(scanner);
    } else if (is_word(*start)) {
        while (scanner->next < scanner->end && is_word(*scanner->next)) scanner->next++;
    } else {
        char c = take(scanner);
        if (c == '(' || c == '[' || c == '{') scanner->depth++;
        if ((c == ')' || c == ']' || c == '}') && scanner->depth > 0) scanner->depth--;
    }
    return (ml_span){start, (size_t)(scanner->next - start)};
}

ml_span ml_code_peek(const ml_code_scanner *scanner) {
    ml_code_scanner ahead = *scanner;
    return read_token(&ahead);
}

static bool accept(ml_code_scanner *scanner, const char *text) {
    if (!ml_span_is(ml_code_peek(scanner), text)) return false;
    read_token(scanner);
    return true;
}

/* Keeps track of the class, method and constant that a statement belongs to. */
static void enter_statement(ml_code_scanner *scanner) {
    size_t indent = (size_t)(scanner->next - scanner->line_start);
    ml_code_scanner ahead = *scanner;
    ml_span first = read_token(&ahead), second = read_token(&ahead), none = {"", 0};
    scanner->in_statement = true;
    scanner->constant = none;
    if (indent <= scanner->method_indent) scanner->method = none;
    if (indent == 0) scanner->class_name = ml_span_is(first, "class") ? second : none;
    if (scanner->method.length) return;
    if (ml_span_is(first, "def")) {
        scanner->method = second;
        scanner->method_indent = indent;
    } else if (ml_span_is(second, ":")) {
        scanner->constant = first;
    }
}

static bool read_tag(ml_span token, int64_t index, ml_tag *tag) {
    return token.length >= 2 && is_quote(token.start[0]) &&
           token.start[token.length - 1] == token.start[0] &&
           ml_tag_make(token.start + 1, token.length - 2, index, tag);
}

int64_t ml_code_number(ml_span token) {
    if (token.length == 0 || token.length > 9) return -1;
    int64_t number = 0;
    for (size_t i = 0; i < token.length; i++) {
        if (!is_digit(token.start[i])) return -1;
        number = number * 10 + (token.start[i] - '0');
    }
    return number;
}

static ml_span read_argument(ml_code_scanner *scanner, const char *keyword) {
    ml_span token = read_token(scanner);
    return ml_span_is(token, keyword) && accept(scanner, "=") ? read_token(scanner) : token;
}

/* After "torch.device": ("cuda:0") or ("cuda", 0). Moves the scanner only if that is there. */
static bool read_constructor(ml_code_scanner *scanner, ml_code_site *site) {
    ml_code_scanner ahead = *scanner;
    read_token(&ahead);
    const char *start = ahead.next;
    ml_span type = read_argument(&ahead, "type");
    int64_t index = -1;
    if (accept(&ahead, ",") && !ml_span_is(ml_code_peek(&ahead), ")")) {
        index = ml_code_number(read_argument(&ahead, "index"));
        if (index < 0) return false;
        accept(&ahead, ",");
    }
    ml_tag tag;
    if (!accept(&ahead, ")") || !read_tag(type, index, &tag)) return false;
    site->device = tag;
    site->text = (ml_span){start, (size_t)(ahead.next - 1 - start)};
    *scanner = ahead;
    return true;
}

/* After "=": a string that is the whole value, which TorchScript converts to a device. */
static bool read_bare_string(const ml_code_scanner *scanner, ml_code_site *site) {
    ml_code_scanner ahead = *scanner;
    site->text = read_token(&ahead);
    ml_span after = read_token(&ahead);
    bool whole = !ahead.in_statement || after.length == 0 || ml_span_is(after, ",") ||
                 ml_span_is(after, ")");
    return whole && read_tag(site->text, -1, &site->device);
}

static bool read_call(ml_code_scanner *scanner, ml_span name, ml_code_site *site) {
    site->text = name;
    if (ml_span_is(name, "torch.device")) {
        if (!read_constructor(scanner, site)) site->use = ML_CODE_COMPUTED;
        return true;
    }
    return ml_operator_site(name, site);
}

/* After a keyword of a call: "=True". */
static bool is_switched_on(ml_code_scanner ahead) {
    return accept(&ahead, "=") && accept(&ahead, "True");
}

ml_code_scanner ml_code_scan(const char *code, size_t length) {
    ml_span none = {"", 0};
    return (ml_code_scanner){.next = code,
                             .end = code + length,
                             .line_start = code,
                             .line = 1,
                             .previous = none,
                             .class_name = none,
                             .method = none,
                             .constant = none};
}

ml_span ml_code_token(ml_code_scanner *scanner) {
    skip_space(scanner);
    if (!scanner->in_statement) enter_statement(scanner);
    return read_token(scanner);
}

bool ml_code_ends_statement(ml_code_scanner *scanner) {
    skip_space(scanner);
    return !scanner->in_statement || scanner->next == scanner->end;
}

bool ml_code_is_word(ml_span token) {
    return token.length > 0 && is_word(*token.start);
}

bool ml_code_is_string(ml_span token) {
    return token.length > 0 && is_quote(*token.start);
}

ml_span ml_code_unquoted(ml_span string) {
    return string.length >= 2 ? (ml_span){string.start + 1, string.length - 2} : string;
}

ml_code_site ml_code_site_here(const ml_code_scanner *scanner) {
    return (ml_code_site){.class_name = scanner->class_name,
                          .method = scanner->method,
                          .constant = scanner->constant,
                          .line = scanner->line};
}

void ml_code_class_name(char *out, size_t capacity, ml_span module, ml_span name) {
    size_t used = 0;
    while (module.length) {
        ml_span step = ml_span_take_step(&module);
        bool internal =
            ml_span_starts_with(step, "__torch__") || ml_span_starts_with(step, "___torch_mangle_");
        if (!internal && used + step.length < capacity / 2)
            used += (size_t)snprintf(out + used, capacity - used, "%.*s.", (int)step.length,
                                     step.start);
    }
    snprintf(out + used, capacity - used, "%.*s", (int)ml_min(name.length, capacity), name.start);
}

bool ml_code_next(ml_code_scanner *scanner, ml_code_site *site) {
    for (skip_space(scanner); scanner->next < scanner->end; skip_space(scanner)) {
        ml_span token = ml_code_token(scanner), previous = scanner->previous;
        bool takes_device = scanner->after_device_type;
        scanner->previous = token;
        scanner->after_device_type = (ml_span_is(token, "Device") &&
                                      (ml_span_is(previous, ":") || ml_span_is(previous, "["))) ||
                                     (ml_span_is(token, "device") && scanner->depth &&
                                      (ml_span_is(previous, ",") || ml_span_is(previous, "("))) ||
                                     (ml_span_is(token, "]") && takes_device);

        if (scanner->depth && ml_span_is(token, "pin_memory") && is_switched_on(*scanner)) {
            *site = ml_code_site_here(scanner);
            site->text = token;
            return ml_operator_site(ml_span_of("torch.pin_memory"), site);
        }
        bool assigned = takes_device && ml_span_is(token, "=");
        if (!assigned && !(is_word(*token.start) && ml_span_is(ml_code_peek(scanner), "(")))
            continue;
        *site = ml_code_site_here(scanner);
        if (assigned ? read_bare_string(scanner, site) : read_call(scanner, token, site))
            return true;
    }
    return false;
}
