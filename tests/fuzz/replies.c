/* Any text as a server's reply, and as a URL. What is picked out of it is never longer than it. */
#include "fuzz/exercise.h"
#include "remote/location.h"
#include "remote/scan.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ml_texts texts = {0};
    const char *text = ml_texts_copy(&texts, (const char *)data, size), *found;
    size_t length = strlen(text);
    static const char *const elements[] = {"Code", "Message", "Key"};
    for (size_t i = 0; i < ML_REMOTE_COUNT(elements); i++)
        for (const char *at = text; (found = ml_scan_xml(&at, elements[i], &texts));)
            REQUIRE(at <= text + length && strlen(found) < length);
    for (long depth = 1; depth <= 3; depth += 2)
        for (ml_json_scan scan = {.at = text};
             (found = ml_scan_json(&scan, depth == 1 ? "error" : "rfilename", depth, &texts));)
            REQUIRE(scan.at <= text + length && strlen(found) < length);

    REQUIRE(strcmp(ml_texts_decode(&texts, ml_texts_encode(&texts, text, "/")), text) == 0);
    char *redacted = ml_texts_reserve(&texts, length + 1);
    REQUIRE(redacted);
    maploc_remote_redact(text, redacted, length + 2);
    REQUIRE(strlen(redacted) <= length);
    ml_texts_free(&texts);
    return 0;
}
