#include "base/natural.h"

#include "base/checked.h"

#include <string.h>

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

/* Steps over leading zeros, and gives how many digits follow. */
static size_t count_digits(const char **text) {
    *text += strspn(*text, "0");
    return strspn(*text, "0123456789");
}

int ml_natural_order(const char *a, const char *b) {
    for (;;) {
        for (; *a && *a == *b && !is_digit(*a); a++) b++;
        if (!is_digit(*a) || !is_digit(*b)) return ml_order((unsigned char)*a, (unsigned char)*b);
        size_t digits = count_digits(&a), others = count_digits(&b);
        int order = digits != others ? ml_order(digits, others) : memcmp(a, b, digits);
        if (order) return order;
        a += digits;
        b += digits;
    }
}
