/* Many small allocations that are freed together. A zeroed ml_arena is empty. */
#ifndef ML_BASE_ARENA_H
#define ML_BASE_ARENA_H

#include "base/error.h"

/* Something in an arena that owns memory outside it. */
typedef struct ml_attachment {
    struct ml_attachment *previous;
    void (*release)(struct ml_attachment *attachment);
} ml_attachment;

typedef struct ml_arena {
    struct ml_arena_segment *segments;
    ml_attachment *attachments;
    unsigned char *next;
    size_t left;
    size_t nbytes; /* taken from the system so far */
} ml_arena;

/* Zeroed, on a multiple of 8 bytes. NULL means out of memory, also for a count of 0. */
void *ml_arena_array(ml_arena *arena, size_t count, size_t item_size);
#define ML_NEW(arena, type, count) ((type *)ml_arena_array(arena, count, sizeof(type)))

void *ml_arena_copy(ml_arena *arena, const void *data, size_t nbytes);

/* Both end the text with NUL. */
char *ml_arena_text(ml_arena *arena, const char *text, size_t length);
char *ml_arena_format(ml_arena *arena, const char *format, ...) ML_PRINTF(2);

/* Has `release` called just before the arena's allocations end. */
void ml_arena_attach(ml_arena *arena, ml_attachment *attachment, void (*release)(ml_attachment *));

/* Ends all allocations, and keeps a little memory for those that follow. */
void ml_arena_clear(ml_arena *arena);

void ml_arena_free(ml_arena *arena);

#endif
