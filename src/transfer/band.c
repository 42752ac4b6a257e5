#include "transfer/band.h"

#include "base/pages.h"

enum {
    FEWEST_ROWS = 4
};

static uint64_t row_bytes(const ml_task *task) {
    return task->end - task->start;
}

bool ml_belongs_in_band(const ml_task *task) {
    return task->axis_count > 1 && task->rows == 1 && task->axes->to == 1 &&
           task->piece->origin.record && row_bytes(task) <= ML_BAND_BYTES / FEWEST_ROWS;
}

ml_band *ml_band_choose(ml_band bands[ML_BANDS], const ml_task *task) {
    ml_band *chosen = bands;
    for (ml_band *band = bands; band < bands + ML_BANDS; band++) {
        if (band->rows > 0 && band->first->axes == task->axes) return band;
        if (band->rows < chosen->rows) chosen = band;
    }
    return chosen;
}

bool ml_band_is_continued_by(const ml_band *band, const ml_task *task) {
    const ml_task *first = band->first;
    if (band->rows == 0 || task->axes != first->axes || task->to != first->to + band->rows)
        return false;
    if (task->factor && (uint64_t)(task->factor - first->factor) != band->rows * task->axes->scale)
        return false;
    /* It ends at a power of two, which makes lines of whole vectors. */
    return (band->rows & (band->rows - 1)) != 0 ||
           2 * band->rows * row_bytes(task) <= ML_BAND_BYTES;
}

unsigned char *ml_band_add(ml_band *band, const ml_task *task) {
    if (!band->bytes) band->bytes = ml_pages_allocate(ML_BAND_BYTES);
    if (!band->bytes) return NULL;
    if (band->rows == 0) band->first = task;
    return band->bytes + band->rows++ * row_bytes(task);
}
