/* Tensors that share their values. All those of one call are from one index, plan or checkpoint. */
#ifndef CLI_LISTING_VIEWS_H
#define CLI_LISTING_VIEWS_H

#include <maploc/maploc.h>

/* Where in its storage a tensor begins, and the bytes from there to the end of its last element. */
uint64_t first_byte(const maploc_tensor *tensor);
uint64_t span_bytes(const maploc_tensor *tensor);

/* 0 for the same view of the same storage. Others stand by storage, and then by first byte. */
int compare_views(const maploc_tensor *a, const maploc_tensor *b);

bool same_shape(const maploc_tensor *a, const maploc_tensor *b);

/* Two names for one tensor. */
bool are_tied(const maploc_tensor *a, const maploc_tensor *b);

typedef struct amount {
    uint64_t parameters, nbytes;
} amount;

/* What tensors hold together: shared elements count once. Sorts the list. */
amount count_once(const maploc_tensor **tensors, size_t count);

#endif
