/* Picks texts out of what services send: S3's XML and the Hub's JSON. The input ends in NUL and may
 * be anything; each function goes forward through it once. */
#ifndef ML_REMOTE_SCAN_H
#define ML_REMOTE_SCAN_H

#include "texts.h"

/* The text of the next <NAME>text</NAME>, behind which `at` then stands; NULL if there is none. */
const char *ml_scan_xml(const char **at, const char *name, ml_texts *texts);

typedef struct ml_json_scan {
    const char *at;
    long depth;          /* of brackets and braces */
    const char *section; /* the last key of the outermost object, from its opening quote */
} ml_json_scan;

/* The next string that is the value of `key` at that depth; NULL if there is none. In
 * {"siblings": [{"rfilename": "a"}]}, "a" has the depth 3. */
const char *ml_scan_json(ml_json_scan *scan, const char *key, long depth, ml_texts *texts);

#endif
