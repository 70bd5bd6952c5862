/* Ids, offsets, weights and vectors, from .npy or from text. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include "help.h"

#include <membound/table.h>

typedef struct axes {
    int rank;
    const int64_t *shape;
} axes;

typedef struct input {
    const char *name; /* for messages: a path, "standard input" or an option */
    mbd_format format;
    void *values;
    int64_t count;
    int rank;
    int64_t shape[MBD_MAX_RANK]; /* {count} when ragged */
    int64_t rows;                /* lines, innermost brackets, or runs along the last axis */

    /* The rest describes text, and is zero for .npy. */
    int64_t *starts;    /* where each row starts among the values, and then `count` */
    int64_t *lines;     /* the line on which each row starts */
    bool ragged;        /* the rows differ in length */
    bool bare;          /* there are no brackets to state a shape */
    bool tight_commas;  /* some comma between two whole numbers might have been meant as a point */
    int64_t blank_line; /* the first one between two rows, or 0 */
} input;

/* Reads the value of an option: a path, "-" or the numbers themselves. `format` is MBD_I64, MBD_F32
 * or MBD_F64; MBD_FORMAT_AUTO keeps a .npy file's type and reads text as f32. Valid integers lie
 * below `limit`, which settles whether 1,234 can be one number. Free `numbers` on failure too. */
bool input_read(input *numbers, const char *option, const char *source, mbd_format format,
                int64_t limit);

void input_free(input *numbers);

int64_t input_row_length(const input *numbers, int64_t row);

/* The axes that count the rows: every one but the last. */
axes input_row_axes(const input *numbers);

/* Where a row is, to begin a message: "ids.txt: line 3", or just the name for .npy. */
phrase input_row_place(const input *numbers, int64_t row);
phrase input_value_place(const input *numbers, int64_t position);

/* Gives bare text with one value to a line a single axis, as numpy.loadtxt does. */
void input_flatten_column(input *numbers);

/* Checks that every row has `length` values, or that a column makes one such row. `meaning` says
 * where the length comes from, such as "the table's width". */
bool input_as_vectors(input *numbers, int64_t length, const char *meaning);

/* Advice to end a message about a wrong count of values with; often empty. */
const char *input_count_advice(const input *numbers);

#endif
