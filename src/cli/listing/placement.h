/* The whole output of plan and load. */
#ifndef CLI_LISTING_PLACEMENT_H
#define CLI_LISTING_PLACEMENT_H

#include "listing/listing.h"

/* In the form asked for; on stderr, what was not mapped. */
void print_placement(const request *asked, const maploc_index *index, const listing *list);

#endif
