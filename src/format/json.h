/* The JSON in checkpoints: read within the limits, with errors that give a place and a way out, and
 * turned into values. Malformed text is MAPLOC_ERROR_CORRUPT, and the message calls it `what`. */
#ifndef ML_FORMAT_JSON_H
#define ML_FORMAT_JSON_H

#include "base/json.h"
#include "format/reading.h"

/* The result lies in `arena`, and does not need the text. A byte-order mark is passed over, and
 * spans count from the byte after it. */
maploc_status ml_json_read_text(ml_reading *reading, const char *text, size_t length,
                                const char *what, ml_arena *arena, const ml_json **json,
                                maploc_error *error);

/* The same for a whole file. */
maploc_status ml_json_read(ml_reading *reading, const ml_source *source, const char *what,
                           ml_arena *arena, const ml_json **json, maploc_error *error);

/* ml_json_parse_members for a part of a file. */
maploc_status ml_json_read_members(ml_reading *reading, const ml_source *source, ml_extent where,
                                   const char *what, ml_json_member_fn take, void *user,
                                   maploc_error *error);

/* Copies JSON into the reading's arena. */
maploc_status ml_json_to_value(ml_reading *reading, const ml_json *json, maploc_value **value,
                               maploc_error *error);

/* The same for an object. For anything else `*value` stays as it is. */
maploc_status ml_json_to_dict(ml_reading *reading, const ml_json *object, maploc_value **value,
                              maploc_error *error);

/* Gives `child` a key, which is copied. */
maploc_status ml_json_set_key(ml_reading *reading, ml_child *child, const char *key, size_t length,
                              maploc_error *error);

#endif
