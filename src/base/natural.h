/* The order in which people list names: "layers.2" before "layers.10". */
#ifndef ML_BASE_NATURAL_H
#define ML_BASE_NATURAL_H

/* As strcmp, but digits compare as the number that they spell. So "01" and "1" are equal. */
int ml_natural_order(const char *a, const char *b);

#endif
