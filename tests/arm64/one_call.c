/* Usage: one_call SET OPERATION FORMAT VECTORS
 *
 * Makes one call of a kernel between two calls of trace_mark, for bench/model_arm64.py, and prints
 * the bytes of rows that it went through. No kernel's path depends on finite values, so all are 0.
 */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/layout.h"
#include "kernels/panel.h"

enum { ROWS = 16, WIDTH = 2048, BAG = 48, BAG_WIDTH = 128, VALUES = 2048, MOST_VECTORS = 16 };

static _Alignas(64) uint8_t table[ROWS * WIDTH * sizeof(float)];
static _Alignas(64) uint8_t room[sizeof table];
static float x[MOST_VECTORS * WIDTH];
static float out[BAG * BAG_WIDTH];

__attribute__((noinline)) void trace_mark(void);
void trace_mark(void) {
    __asm__ volatile("" ::: "memory");
}

#define TRACED(call) (trace_mark(), call, trace_mark())

static int64_t look_up(const mbd_isa_kernels *isa, mbd_combine combine, mbd_format format) {
    const int64_t width = mbd_round_up(BAG_WIDTH, mbd_formats[format].width_step);
    const int32_t count = (int32_t)(BAG * BAG_WIDTH / width);
    const uint8_t *rows[BAG + MBD_LOOKAHEAD];
    for (size_t i = 0; i < MBD_COUNT(rows); i++)
        rows[i] = table;
    const mbd_lookup lookup = {rows, x, &count, 1, width, .columns = width, .out = out};
    TRACED(isa->lookup[format].combine[combine](&lookup));
    return count * mbd_format_row_bytes(format, width);
}

static int64_t multiply(const mbd_isa_kernels *isa, const char *operation, mbd_format format,
                        int64_t vectors) {
    const mbd_strided_rows rows = {table, mbd_format_row_bytes(format, WIDTH), ROWS};
    const mbd_float_product floats = {rows, WIDTH, x, vectors, .out = out, .out_stride = ROWS};
    mbd_code_product codes = {.rows = rows,
                              .packed = strcmp(operation, "packed") == 0,
                              .width = WIDTH,
                              .x = (const uint8_t *)x,
                              .vectors = vectors,
                              .out = out,
                              .out_stride = ROWS,
                              .room = room};
    if (codes.packed)
        codes.rows.stride = mbd_panel_bytes(format, WIDTH, isa->lanes);
    if (strcmp(operation, "floats") == 0)
        TRACED(isa->gemv[format].floats(&floats));
    else
        TRACED(isa->gemv[format].codes(&codes));
    return ROWS * rows.stride;
}

/* Only the size of the format's values counts. */
static int64_t move(const mbd_layout_kernels *kernels, const char *operation, mbd_format format) {
    const int size = (int)mbd_value_bytes(format);
    const int bits = 3 * size + 1;
    uint8_t *other = (uint8_t *)x;
    uint8_t *planes[8];
    for (int k = 0; k < size; k++)
        planes[k] = other + k * VALUES;
    if (strcmp(operation, "pack") == 0)
        TRACED(kernels->pack(other, table, size, bits, VALUES / MBD_BIT_GROUP));
    else if (strcmp(operation, "unpack") == 0)
        TRACED(kernels->unpack(table, other, size, bits, false, VALUES / MBD_BIT_GROUP));
    else if (strcmp(operation, "split") == 0)
        TRACED(kernels->split(planes, table, size, size, VALUES));
    else
        TRACED(kernels->join(table, planes, size, size, VALUES));
    return VALUES * size;
}

int main(int count, char **arguments) {
    mbd_format format = MBD_FORMAT_AUTO;
    const long vectors = count == 5 ? strtol(arguments[4], NULL, 10) : 0;
    if (vectors < 1 || vectors > MOST_VECTORS || mbd_set_isa(arguments[1], NULL) != MBD_OK ||
        mbd_format_parse(arguments[3], &format, NULL) != MBD_OK) {
        (void)fputs("Usage: one_call SET OPERATION FORMAT VECTORS\n", stderr);
        return 2;
    }
    const mbd_isa_kernels *isa = mbd_current_kernels();
    const char *operation = arguments[2];
    int64_t bytes = 0;
    if (strstr("gather bag", operation))
        bytes = look_up(isa, *operation == 'g' ? MBD_COMBINE_NONE : MBD_COMBINE_SUM, format);
    else if (strstr("pack unpack split join", operation))
        bytes = move(isa->layout, operation, format);
    else
        bytes = multiply(isa, operation, format, vectors);
    printf("%lld\n", (long long)bytes);
    return 0;
}
