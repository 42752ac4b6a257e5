/* The part of maploc get that prints a tensor, or a range of it. */
#ifndef CLI_COMMANDS_GET_TENSOR_H
#define CLI_COMMANDS_GET_TENSOR_H

#include "request.h"

/* `name` is a tensor's after the rules, and may end in a subscript. */
outcome get_tensor(request *asked, const maploc_index *index, const char *name);

/* For --raw, also of a value. */
outcome refuse_bytes_on_terminal(void);

#endif
