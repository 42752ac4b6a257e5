/* Equal bytes need no arithmetic. Others go through vector code first, as in summary.c. */
#include "scan/difference.h"

#include "scan/avx2.h"
#include "scan/lanes.h"

#include <assert.h>
#include <math.h>

void add_difference(difference *total, difference more) {
    if (isnan(more.largest) || more.largest > total->largest) total->largest = more.largest;
    total->beyond += more.beyond;
}

static void add_distance(difference *total, double distance, double size_of_b, tolerance allowed) {
    bool close = isfinite(distance) && distance <= allowed.absolute + allowed.relative * size_of_b;
    add_difference(total, (difference){distance, !close});
}

static void add_exactly(difference *total, const numbers *a, const numbers *b, tolerance allowed) {
    long double x[BATCH], y[BATCH];
    decode_exactly(a, x);
    decode_exactly(b, y);
    for (size_t i = 0; i < a->count; i++)
        if (x[i] != y[i] && !(isnan(x[i]) && isnan(y[i])))
            add_distance(total, (double)fabsl(x[i] - y[i]), (double)fabsl(y[i]), allowed);
}

static void decode_as_complex(const numbers *batch, double *parts) {
    decode(batch, parts);
    for (size_t i = batch->count; kind_of(batch->of->tensor->dtype) != COMPLEX && i-- > 0;) {
        parts[2 * i] = parts[i];
        parts[2 * i + 1] = 0;
    }
}

static void add_complex(difference *total, const numbers *a, const numbers *b, tolerance allowed) {
    double xs[2 * BATCH], ys[2 * BATCH];
    decode_as_complex(a, xs);
    decode_as_complex(b, ys);
    for (const double *x = xs, *y = ys; x < xs + 2 * a->count; x += 2, y += 2) {
        bool both_nan = (isnan(x[0]) || isnan(x[1])) && (isnan(y[0]) || isnan(y[1]));
        if (!both_nan && (x[0] != y[0] || x[1] != y[1]))
            add_distance(total, hypot(x[0] - y[0], x[1] - y[1]), hypot(y[0], y[1]), allowed);
    }
}

/* False, with nothing added, unless all distances are finite. */
static bool add_at_once(difference *total, const numbers *a, const numbers *b, tolerance allowed) {
    if (a->count % (CHAINS * LANES) != 0) return false;
    double x[BATCH], y[BATCH];
    decode(a, x);
    decode(b, y);
    doubles largest[CHAINS] = {0}, sum[CHAINS] = {0};
    masks beyond = {0};
    for (size_t i = 0; i < a->count; i += CHAINS * LANES) {
        for (size_t chain = 0; chain < CHAINS; chain++) {
            doubles next = doubles_at(y + i + chain * LANES);
            doubles distance = absolute(doubles_at(x + i + chain * LANES) - next);
            beyond -= (masks)(distance > allowed.absolute + allowed.relative * absolute(next));
            largest[chain] = greater(largest[chain], distance);
            sum[chain] += distance;
        }
    }
    for (size_t chain = 1; chain < CHAINS; chain++) {
        largest[0] = greater(largest[0], largest[chain]);
        sum[0] += sum[chain];
    }
    if (!isfinite(sum_of_lanes(sum[0]))) return false;
    add_difference(total,
                   (difference){greatest_lane(largest[0]), (uint64_t)(beyond[0] + beyond[1])});
    return true;
}

static bool have_same_bytes(const numbers *a, const numbers *b) {
    const maploc_tensor *first = a->of->tensor, *second = b->of->tensor;
    return first->dtype == second->dtype && !first->quantization &&
           memcmp(a->data, b->data, bytes_of_numbers(a)) == 0;
}

difference compare_numbers(numbers a, numbers b, tolerance allowed) {
    assert(a.count == b.count);
    maploc_dtype first = a.of->tensor->dtype, second = b.of->tensor->dtype;
    difference total = {0};
    if (have_same_bytes(&a, &b)) return total;
    compare_with_avx2(&total, &a, &b, allowed);
    while (a.count > 0) {
        numbers x = take_numbers(&a, BATCH), y = take_numbers(&b, BATCH);
        if (kind_of(first) == COMPLEX || kind_of(second) == COMPLEX)
            add_complex(&total, &x, &y, allowed);
        else if (is_wide_integer(first) || is_wide_integer(second) ||
                 !add_at_once(&total, &x, &y, allowed))
            add_exactly(&total, &x, &y, allowed);
    }
    return total;
}
