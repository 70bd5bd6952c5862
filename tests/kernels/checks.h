/* Checks of the kernels alone. They need only the codec and the tests' reference, so they build
 * quickly for another architecture or for an emulated instruction set. */
#ifndef TESTS_KERNELS_CHECKS_H
#define TESTS_KERNELS_CHECKS_H

#include <inttypes.h>

#include "../c/reference.h"
#include "kernels/kernels.h"

/* One for each family. They check the current instruction set. */
void check_ids(void);
void check_lookups(void);
void check_wide_lookups(void);
void check_gates(void);
void check_float_products(void);
void check_code_products(void);
void check_plane_products(void);
void check_encoders(void);
void check_engram(void);
void check_values(void);
void check_moves(void);

/* Whether to check a kernel now: its set was asked for, and no lower set has the same one. */
#define IS_DUE(kernel) is_due((void (*)(void))(kernel))
bool is_due(void (*kernel)(void));

/* Starts a case: releases the last one's guarded buffers, and says what a failure will print. */
__attribute__((format(printf, 1, 2))) void begin_case(const char *format, ...);

/* Each ends the program if it fails. */
#define EXPECT(condition) expect(condition, #condition)
void expect(bool holds, const char *text);
void expect_close(int64_t index, double got, double wanted, double tolerance);
void expect_bytes(const void *got, const void *wanted, int64_t bytes);

/* Guarded, at either end. */
uint8_t *random_bytes(int64_t count);

/* Random rows beside a guard page, and what the reference makes of them. */
typedef struct matrix {
    mbd_format format;
    int64_t width;
    mbd_strided_rows rows;
    double *values; /* [rows, width] */
    double *sizes;  /* each row's largest finite magnitude, to measure rounding errors against */
} matrix;

/* A float format's rows sometimes hold a NaN or an infinity. */
matrix random_matrix(mbd_format format, int64_t rows, int64_t width);

/* Steps through widths that the format can have: every tail, then every number of vectors in a
 * tile, then long rows. Start from 0; it ends with 0. */
int64_t next_width(mbd_format format, int64_t width);

#endif
