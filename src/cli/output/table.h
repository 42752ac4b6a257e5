/* Aligned columns on standard output. Cells are added row by row, the headings first. */
#ifndef CLI_OUTPUT_TABLE_H
#define CLI_OUTPUT_TABLE_H

#include <stdio.h>

typedef struct table {
    const char *alignment; /* 'l' or 'r' for each column */
    FILE *cells;           /* collects their text, each ended by NUL */
    char *text;
    size_t length;
    size_t cell_count;
} table;

void table_begin(table *rows, const char *alignment);

/* Starts the next cell, and gives the stream for its text, which the caller escapes. */
FILE *table_cell(table *rows);

/* A whole cell, escaped here. NULL leaves it empty. */
void table_add(table *rows, const char *text);

/* Prints the table, and frees it. */
void table_end(table *rows);

#endif
