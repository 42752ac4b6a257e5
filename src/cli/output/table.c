#include "output/table.h"

#include "fail.h"
#include "output/text.h"

#include <stdlib.h>
#include <string.h>

/* A wider cell shifts its own row, and does not pad all the others. */
enum {
    WIDEST_COLUMN = 120,
    GAP = 2
};

void table_begin(table *rows, const char *alignment) {
    *rows = (table){.alignment = alignment};
    rows->cells = require(open_memstream(&rows->text, &rows->length));
}

FILE *table_cell(table *rows) {
    if (rows->cell_count++) fputc('\0', rows->cells);
    return rows->cells;
}

void table_add(table *rows, const char *text) {
    print_string(table_cell(rows), text ? text : "");
}

static void measure(const table *rows, size_t *widths, size_t columns) {
    const char *cell = rows->text;
    for (size_t i = 0; i < rows->cell_count; i++, cell += strlen(cell) + 1) {
        size_t width = text_width(cell);
        if (width > widths[i % columns] && width <= WIDEST_COLUMN) widths[i % columns] = width;
    }
}

static void print_cells(const table *rows, const size_t *widths, size_t columns) {
    const char *cell = rows->text;
    size_t owed = 0; /* spaces, printed only if text follows them */
    for (size_t i = 0; i < rows->cell_count; i++, cell += strlen(cell) + 1) {
        size_t column = i % columns, width = text_width(cell);
        size_t padding = width < widths[column] ? widths[column] - width : 0;
        bool right = rows->alignment[column] == 'r';
        if (right) owed += padding;
        if (*cell) {
            printf("%*s%s", (int)owed, "", cell);
            owed = 0;
        }
        owed += GAP + (right ? 0 : padding);
        if (column + 1 == columns) {
            putchar('\n');
            owed = 0;
        }
    }
}

void table_end(table *rows) {
    bool failed = ferror(rows->cells);
    failed |= fclose(rows->cells) != 0;
    require(failed ? NULL : rows->text);
    size_t columns = strlen(rows->alignment);
    size_t *widths = allocate(columns, sizeof *widths);
    measure(rows, widths, columns);
    print_cells(rows, widths, columns);
    free(widths);
    free(rows->text);
}
