/* Tensors as a tree of their dotted names, with what each branch holds. Numbered branches that are
 * alike are folded into one:
 *
 *     model                      290   8.03 B
 *       embed_tokens.weight        1    525 M
 *       layers                   288   6.98 B
 *         0-31 (32x)             288   6.98 B
 */
#ifndef CLI_LISTING_TREE_H
#define CLI_LISTING_TREE_H

#include "listing/listing.h"

enum {
    DEEPEST_TREE = 100
};

/* A table and an empty line; nothing where there is no tensor. */
void print_tree(const listing *list, size_t depth);

/* The member "tree" of an object that is open. */
void print_tree_member(const listing *list, size_t depth);

#endif
