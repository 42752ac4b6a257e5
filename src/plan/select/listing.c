#include "plan/select/listing.h"

static ml_name name_in_listing(const void *listing, size_t position) {
    ml_listed listed = ml_listing_at(listing, position);
    return (ml_name){listed.name, listed.length, listed.entry->layer};
}

ml_names ml_listing_names(const ml_listing *listing) {
    return (ml_names){name_in_listing, listing, listing->count,
                      listing->items ? NULL : &listing->catalog->order};
}
