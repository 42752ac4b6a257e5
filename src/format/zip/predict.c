#include "format/zip/predict.h"

#include "base/checked.h"
#include "source/zip_header.h"

enum {
    FIELD_HEADER_BYTES = 4,
    LEAST_ALIGNMENT = 64 /* PyTorch's default. A smaller one would prove too little. */
};

static size_t zip64_field_bytes(const ml_zip_entry *entry) {
    size_t numbers = (entry->size >= UINT32_MAX ? 2U : 0U) + (entry->header >= UINT32_MAX);
    return numbers ? FIELD_HEADER_BYTES + 8 * numbers : 0;
}

static size_t unpadded_header_bytes(const ml_zip_entry *entry) {
    return ML_ZIP_HEADER_BYTES + entry->name_length + zip64_field_bytes(entry) + FIELD_HEADER_BYTES;
}

size_t ml_zip_predict_header_bytes(const ml_zip_entry *entry) {
    uint64_t next = entry[1].header;
    if (next == UINT64_MAX || next <= entry->header || entry->had_backslash) return 0;
    uint64_t descriptor = entry->size == 0 ? 0 : zip64_field_bytes(entry) ? 24 : 16;
    uint64_t span = next - entry->header, rest = ml_add_saturating(entry->stored_size, descriptor);
    if (rest >= span || span - rest > UINT16_MAX) return 0;
    return span - rest >= unpadded_header_bytes(entry) ? span - rest : 0;
}

/* The alignment is a setting of the writer's, so it is taken from the places themselves. */
bool ml_zip_is_predictable(const ml_zip_entry *entries, size_t count) {
    uint64_t alignment = 0, most_padding = 0;
    for (size_t i = 0; i + 1 < count; i++) {
        size_t header_bytes = ml_zip_predict_header_bytes(&entries[i]);
        if (header_bytes == 0) return false;
        alignment = ml_common_divisor(entries[i].header + header_bytes, alignment);
        most_padding = ml_max(most_padding, header_bytes - unpadded_header_bytes(&entries[i]));
    }
    return alignment >= LEAST_ALIGNMENT && most_padding < alignment;
}
