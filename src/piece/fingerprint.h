/* Tells whether two lists of pieces put the same stored elements in the same places, however
 * differently they are cut up. It guards against mistakes, not against an attacker: two that differ
 * have the same fingerprint about once in four billion times. */
#ifndef ML_PIECE_FINGERPRINT_H
#define ML_PIECE_FINGERPRINT_H

#include "piece/piece.h"

uint64_t ml_fingerprint(ml_pieces pieces);

#endif
