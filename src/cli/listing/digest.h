/* --digest: the CRC-32 of each loaded tensor's values. */
#ifndef CLI_LISTING_DIGEST_H
#define CLI_LISTING_DIGEST_H

#include "listing/listing.h"

/* Refuses, before any work, where views repeat far more than was loaded. */
outcome add_digests(listing *list, const request *asked);

#endif
