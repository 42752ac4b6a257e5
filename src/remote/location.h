/* Telling URLs from paths. This needs no libcurl. */
#ifndef ML_REMOTE_LOCATION_H
#define ML_REMOTE_LOCATION_H

#include <maploc/remote.h>

typedef enum ml_scheme {
    ML_SCHEME_NONE, /* a path */
    ML_SCHEME_WEB,
    ML_SCHEME_S3,
    ML_SCHEME_HUB
} ml_scheme;

/* `rest` becomes what follows "://". */
ml_scheme ml_location_scheme(const char *location, const char **rest);

/* Fills an error, which may be NULL, with "LOCATION: MESSAGE", and gives NULL. */
maploc_index *ml_location_refuse(const char *location, maploc_status code, const char *message,
                                 maploc_error *error);

#endif
