/* The sum of R * X^from * Y^to over all elements, modulo a prime, where R stands for the record.
 * Over a box that sum is a product of geometric series, one for each axis, so no element is
 * visited. */
#include "piece/fingerprint.h"

#include "piece/box.h"

static const uint64_t prime = 4294967291, from_base = 2654435761, to_base = 2246822519;

static uint64_t power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent > 0; exponent /= 2, base = base * base % prime)
        if (exponent % 2) result = result * base % prime;
    return result;
}

static uint64_t term(uint64_t from, uint64_t to) {
    return power(from_base, from) * power(to_base, to) % prime;
}

/* 1 + ratio + ratio^2 + ..., in `count` terms. Pairs of terms make a series of half the length. */
static uint64_t series(uint64_t ratio, uint64_t count) {
    uint64_t sum = 0, factor = 1;
    for (; count > 0; count /= 2, ratio = ratio * ratio % prime) {
        if (count % 2) {
            sum = (sum + factor) % prime;
            factor = factor * ratio % prime;
        }
        factor = factor * (1 + ratio) % prime;
    }
    return sum;
}

uint64_t ml_fingerprint(ml_pieces pieces) {
    uint64_t sum = 0;
    for (size_t i = 0; i < pieces.count; i++) {
        const ml_piece *piece = &pieces.items[i];
        uint64_t record = power(from_base + to_base - prime, (uintptr_t)piece->origin.record);
        uint64_t product = record * term(piece->from, piece->to) % prime;
        ml_box box;
        ml_box_of_piece(&box, piece);
        for (const ml_axis *axis = box.axes; axis < box.axes + box.axis_count; axis++)
            product = product * series(term(axis->from, axis->to), axis->length) % prime;
        sum = (sum + product) % prime;
    }
    return sum;
}
