/* Stands in for the rest of this folder in a program that is built without libcurl. */
#include "location.h"

maploc_index *maploc_remote_open(const char *location, const maploc_options *options,
                                 const maploc_remote_options *remote, maploc_error *error) {
    (void)remote;
    if (!maploc_remote_is_url(location)) return maploc_open(location, options, error);
    return ml_location_refuse(location, MAPLOC_ERROR_UNSUPPORTED,
                              "this build cannot open URLs; install libcurl 7.75 or later (Debian "
                              "and Ubuntu: libcurl4-openssl-dev) and build libmaploc again, or "
                              "download the checkpoint",
                              error);
}
