/* A batch goes through vector code that takes its numbers to be finite. The sum shows whether they
 * were, and if not, the batch is gone through again one number at a time. */
#include "scan/summary.h"

#include "scan/avx2.h"
#include "scan/lanes.h"

#include <math.h>

void add_summary(summary *total, const summary *more) {
    if (more->finite && (!total->finite || more->least < total->least)) total->least = more->least;
    if (more->finite && (!total->finite || more->most > total->most)) total->most = more->most;
    total->sum += more->sum;
    total->finite += more->finite;
    total->nan += more->nan;
    total->infinite += more->infinite;
}

static void add_number(summary *total, long double number) {
    add_summary(total, &(summary){number, number, number, .finite = 1});
}

static void add_complex(summary *total, const double *parts, size_t count) {
    for (const double *at = parts; at < parts + 2 * count; at += 2) {
        bool nan = isnan(at[0]) || isnan(at[1]), infinite = isinf(at[0]) || isinf(at[1]);
        total->nan += nan;
        total->infinite += infinite;
        if (!nan && !infinite) add_number(total, hypot(at[0], at[1]));
    }
}

static void add_one_by_one(summary *total, const numbers *batch, const double *rounded) {
    long double exact[BATCH];
    bool is_wide = is_wide_integer(batch->of->tensor->dtype);
    if (is_wide) decode_exactly(batch, exact);
    for (size_t i = 0; i < batch->count; i++) {
        if (isnan(rounded[i]))
            total->nan++;
        else if (isinf(rounded[i]))
            total->infinite++;
        else
            add_number(total, is_wide ? exact[i] : rounded[i]);
    }
}

/* False, with nothing added, where some number is not finite or is too large an integer for a
 * double. */
static bool add_at_once(summary *total, const double *batch, size_t count, bool is_wide) {
    doubles least[CHAINS], most[CHAINS], sum[CHAINS] = {0};
    if (count % (CHAINS * LANES) != 0) return false;
    for (size_t chain = 0; chain < CHAINS; chain++) least[chain] = most[chain] = doubles_at(batch);
    for (size_t i = 0; i < count; i += CHAINS * LANES) {
        for (size_t chain = 0; chain < CHAINS; chain++) {
            doubles next = doubles_at(batch + i + chain * LANES);
            least[chain] = lesser(least[chain], next);
            most[chain] = greater(most[chain], next);
            sum[chain] += next;
        }
    }
    for (size_t chain = 1; chain < CHAINS; chain++) {
        least[0] = lesser(least[0], least[chain]);
        most[0] = greater(most[0], most[chain]);
        sum[0] += sum[chain];
    }
    double low = least_lane(least[0]), high = greatest_lane(most[0]), all = sum_of_lanes(sum[0]);
    if (!isfinite(all) || (is_wide && (low <= -0x1p53 || high >= 0x1p53))) return false;
    add_summary(total, &(summary){low, high, all, .finite = count});
    return true;
}

summary summarize(numbers some) {
    maploc_dtype dtype = some.of->tensor->dtype;
    summary total = {0};
    summarize_with_avx2(&total, &some);
    while (some.count > 0) {
        numbers batch = take_numbers(&some, BATCH);
        double decoded[2 * BATCH];
        decode(&batch, decoded);
        if (kind_of(dtype) == COMPLEX)
            add_complex(&total, decoded, batch.count);
        else if (!add_at_once(&total, decoded, batch.count, is_wide_integer(dtype)))
            add_one_by_one(&total, &batch, decoded);
    }
    return total;
}
