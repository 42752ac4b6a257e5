/* Finds the devices in TorchScript code, the Python subset of an archive's code/ entries. A site is
 * a place in the code that names a device or needs one.
 *
 *   class Net(Module):
 *     home : Final[Device] = torch.device("cuda:1")            a constant
 *     def forward(self: __torch__.Net,
 *       x: Tensor,
 *       to: Device=torch.device("cuda:0")) -> Tensor:          a default
 *       y = torch.ones([3], device=torch.device("cuda:0"))     a literal
 *       g = torch.Generator(device="cuda:0", seed=7)           a literal as a bare string
 *       z = torch.to(torch.cuda(x), torch.device(name))        two calls
 *
 * The code is read as tokens, so the text of strings and comments is never taken for a device. */
#ifndef ML_CHECK_CODE_H
#define ML_CHECK_CODE_H

#include "base/span.h"
#include "check/tag.h"

typedef enum ml_code_use {
    ML_CODE_LITERAL, /* a device spelt out */
    ML_CODE_CALL,    /* a call that works on a device of one type: torch.cuda(x), torch.cpu(x) */
    ML_CODE_SERVICE, /* a call that asks something of CUDA and places no tensor: streams, pinning */
    ML_CODE_COMPUTED, /* torch.device of something that is known only at run time */
    ML_CODE_OPERATOR, /* an operator that only one type of device has */
    ML_CODE_LOST,     /* an operator whose contents were not saved, so that no device runs it */

    /* These show only by following values: see script.h. */
    ML_CODE_SETTLED,    /* torch.device of strings that are all spelt out in the file */
    ML_CODE_FACTORY,    /* a tensor that is made with no device, and meets the model's */
    ML_CODE_HOST_INPUT, /* an operator that wants an argument on the host, and gets an input */

    ML_CODE_COMPILED, /* a library that AOTInductor has compiled for one type of device */
    ML_CODE_UNREAD    /* no code, but a held checkpoint that cannot be opened: see held.h */
} ml_code_use;

typedef struct ml_code_site {
    ml_code_use use;
    ml_tag device; /* the type alone for a call; empty for a computed one */
    ml_span text;  /* of a literal, what a quoted tag can replace; else the function's name */
    ml_span class_name, method, constant; /* empty where there is none */
    size_t line;
    unsigned facts;   /* those of flow.h, once values have been followed */
    bool is_harmless; /* it puts a tensor on the host, where that does no harm */
} ml_code_site;

/* A position in the code. Only code.c changes it; other files may read it, and copy it. */
typedef struct ml_code_scanner {
    const char *next, *end;
    const char *line_start;
    size_t line;
    size_t depth; /* of open brackets */
    bool in_statement;
    ml_span previous; /* token */
    bool after_device_type;
    ml_span class_name, method, constant;
    size_t method_indent;
} ml_code_scanner;

/* Borrows the code, which sites point into. Any bytes will do. */
ml_code_scanner ml_code_scan(const char *code, size_t length);

/* False at the end. Sites come in order and do not overlap. */
bool ml_code_next(ml_code_scanner *scanner, ml_code_site *site);

/* For a reader of whole statements, in place of ml_code_next. A token is a word (dots included), a
 * string with its quotes, or one other character; it is empty at the end. */
ml_span ml_code_token(ml_code_scanner *scanner);
ml_span ml_code_peek(const ml_code_scanner *scanner);
bool ml_code_ends_statement(ml_code_scanner *scanner);
bool ml_code_is_word(ml_span token);
bool ml_code_is_string(ml_span token);
int64_t ml_code_number(ml_span token); /* -1 unless it has 1 to 9 digits and nothing else */

/* A string token without its quotes. */
ml_span ml_code_unquoted(ml_span string);

/* A literal without text or device, at the token that was read last. */
ml_code_site ml_code_site_here(const ml_code_scanner *scanner);

/* As saved objects spell their class: Linear in the module "__torch__.torch.nn.___torch_mangle_0"
 * is "torch.nn.Linear". */
void ml_code_class_name(char *out, size_t capacity, ml_span module, ml_span name);

#endif
