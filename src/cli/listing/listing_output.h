/* A listing as JSON, and as tables. */
#ifndef CLI_LISTING_LISTING_OUTPUT_H
#define CLI_LISTING_LISTING_OUTPUT_H

#include "listing/listing.h"

#include <stdio.h>

/* The members "devices" and "tensors" of an object that is open. */
void print_listing_members(const listing *list);

/* Opens a tensor's object, with its name, dtype and shape. */
void begin_json_tensor(const maploc_tensor *tensor);

/* A table of the tensors, and one of the devices. */
void print_listing(const listing *list);
void print_listed_devices(const listing *list);

/* Escaped, and "(root)" for the empty name. */
void print_tensor_name(FILE *out, const maploc_tensor *tensor);

#endif
