/* Products of quantised rows with 8-bit vectors, and packing for them. */
#include "kernels/vector.h"

#include "kernels/code_product_loops.h"
#include "kernels/panel_loops.h"

typedef void tile_function(const tile_job *job);

/* The tiles for one kind of panel. Each is slow to compile, so there are few. */
typedef struct packed_tiles {
    tile_function *one_panel;     /* and one vector */
    tile_function *by_vectors[4]; /* for one to four */
    tile_function *eight;         /* or NULL */
} packed_tiles;

typedef struct code_kernels {
    mbd_format format;
    const packed_tiles *packed;
    tile_function *in_place;
    mbd_panel_writer *write_panel;
} code_kernels;

/* With i8mm, the tile for four vectors is one that takes any number. */
#ifdef MBD_WITH_I8MM
enum { LAST_TILE = 0, MOST_AT_ONCE = PAIRED_VECTORS };
#else
enum { LAST_TILE = 4, MOST_AT_ONCE = 4 };
#endif

/* Takes every vector past the job's panels. */
static void multiply_by_all(const packed_tiles *tiles, tile_job *job) {
    const int64_t vectors = job->product->vectors;
    for (job->first_vector = 0; job->first_vector < vectors; job->first_vector += job->vectors) {
        const int64_t left = vectors - job->first_vector;
        const bool eight = tiles->eight && left >= 8 && left != 9;
        /* One vector is never left by itself. */
        job->vectors = eight                      ? 8
                       : left == MOST_AT_ONCE + 1 ? left - 2
                                                  : mbd_min(left, MOST_AT_ONCE);
        (eight ? tiles->eight : tiles->by_vectors[mbd_min(job->vectors, 4) - 1])(job);
    }
}

/* A tile takes its panels from places that lie far apart, because a core reads several streams
 * faster than one. */
static void multiply_packed(const packed_tiles *tiles, tile_job *job) {
    const mbd_code_product *product = job->product;
    const bool few = product->rows.count <= (MOST_PANELS - 1) * LANES;
    const int panels = product->vectors > 1 ? 2 : few ? 1 : MOST_PANELS;
    const int64_t count = stream_spacing(product->rows.count, panels * LANES);
    job->ahead = 2048;
    for (int64_t index = 0; index < count; index++) {
        for (int p = 0; p < panels; p++)
            job->panels[p] = (lane_rows){(index + p * count) * LANES, 1};
        if (product->vectors > 1)
            multiply_by_all(tiles, job);
        else
            (few ? tiles->one_panel : tiles->by_vectors[0])(job);
    }
}

/* And so it does its rows, unless they are so short that storing their results apart would show. */
static void multiply_in_place(tile_function *tile, tile_job *job) {
    enum { SHORT_ROW = 256 };
    const mbd_code_product *product = job->product;
    const int64_t count = stream_spacing(product->rows.count, LANES);
    for (int64_t index = 0; index < count; index++) {
        job->panels[0] =
            product->width <= SHORT_ROW ? (lane_rows){index * LANES, 1} : (lane_rows){index, count};
        tile(job);
    }
}

/* With several vectors it pays to pack rows on the way, two panels at a time. The tiles then ask
 * for the rows that come next, so that memory is not idle while they multiply. */
static void pack_and_multiply(const code_kernels *kernels, const mbd_code_product *whole) {
    mbd_code_product part = *whole;
    part.packed = true;
    part.rows.first = whole->room;
    part.rows.stride = mbd_panel_bytes(kernels->format, whole->width, LANES);
    tile_job job = {&part, kernels->format, .panels = {{0, 1}, {LANES, 1}}};
    for (int64_t first = 0; first < whole->rows.count; first += 2 * LANES) {
        const uint8_t *start = whole->rows.first + first * whole->rows.stride;
        part.rows.count = mbd_min(2 * LANES, whole->rows.count - first);
        for (int64_t row = 0; row < part.rows.count; row += LANES)
            kernels->write_panel(&(mbd_strided_rows){start + row * whole->rows.stride,
                                                     whole->rows.stride, part.rows.count - row},
                                 whole->width, whole->room + row / LANES * part.rows.stride);
        part.out = (float *)whole->out + first;
        if (whole->scales.values)
            part.scales.values = whole->scales.values + first * whole->scales.per_row;
        job.ahead = (int64_t)((uintptr_t)address_beyond(start, 2 * LANES * whole->rows.stride) -
                              (uintptr_t)whole->room);
        multiply_by_all(kernels->packed, &job);
    }
}

static __attribute__((noinline)) void multiply_codes(const code_kernels *kernels,
                                                     const mbd_code_product *product) {
    tile_job job;
    job.product = product;
    job.format = kernels->format;
    job.first_vector = 0;
    job.vectors = 1;
    if (product->packed)
        multiply_packed(kernels->packed, &job);
    else if (product->vectors == 1)
        multiply_in_place(kernels->in_place, &job);
    else
        pack_and_multiply(kernels, product);
}

/* iq4_nl takes so long to unpack that it pays to use each word for eight vectors. The panels then
 * go one at a time. */
static void MBD_FOR_ISA(mbd_gemv_iq4_nl_packed_8)(const tile_job *job) {
    const tile_shape shape = {code_format_of(MBD_IQ4_NL), true, 1, 8};
    tile_job half = *job;
    ONE_AT_A_TIME
    for (int p = 0; p < 2; p++) {
        half.panels[0] = job->panels[p];
        multiply_packed_tile(&shape, &half);
    }
}

#define PACKED_TILE(format, name, panels, vectors)                                 \
    static void MBD_FOR_ISA(mbd_gemv_##name)(const tile_job *job) {                \
        const tile_shape shape = {panel_format_of(format), true, panels, vectors}; \
        multiply_packed_tile(&shape, job);                                         \
    }

#define X(format, name)                                                                     \
    PACKED_TILE(format, name##_one_panel, 1, 1)                                             \
    PACKED_TILE(format, name##_packed_1, MOST_PANELS, 1)                                    \
    PACKED_TILE(format, name##_packed_2, 2, 2)                                              \
    PACKED_TILE(format, name##_packed_3, 2, 3)                                              \
    PACKED_TILE(format, name##_packed_4, 2, LAST_TILE)                                      \
    static const packed_tiles name##_tiles = {                                              \
        MBD_FOR_ISA(mbd_gemv_##name##_one_panel),                                           \
        {MBD_FOR_ISA(mbd_gemv_##name##_packed_1), MBD_FOR_ISA(mbd_gemv_##name##_packed_2),  \
         MBD_FOR_ISA(mbd_gemv_##name##_packed_3), MBD_FOR_ISA(mbd_gemv_##name##_packed_4)}, \
        (format) == MBD_IQ4_NL && REGISTERS == 16 ? MBD_FOR_ISA(mbd_gemv_iq4_nl_packed_8) : NULL};
X(MBD_I8, i8)
X(MBD_I4, i4)
X(MBD_Q8_0, q8_0)
X(MBD_Q4_0, q4_0)
MBD_VECTOR_BLOCK_FORMATS(X)
#undef X

#define IN_PLACE_TILE(format, name)                                              \
    static void MBD_FOR_ISA(mbd_gemv_##name##_in_place_1)(const tile_job *job) { \
        const tile_shape shape = {code_format_of(format), false, 1, 1};          \
        multiply_tile_in_place(&shape, job);                                     \
    }

/* `panels` and `rows` name the formats whose tiles read this one, packed and in place. */
#define SHARING_KERNELS(format, name, panels, rows)                                               \
    static void MBD_FOR_ISA(mbd_write_panel_##name)(const mbd_strided_rows *lanes, int64_t width, \
                                                    uint8_t *panel) {                             \
        const code_format known = code_format_of(format);                                         \
        write_panel(&known, lanes, width, panel);                                                 \
    }                                                                                             \
    static void MBD_FOR_ISA(mbd_gemv_##name)(const mbd_code_product *product) {                   \
        static const code_kernels kernels = {format, &panels##_tiles,                             \
                                             MBD_FOR_ISA(mbd_gemv_##rows##_in_place_1),           \
                                             MBD_FOR_ISA(mbd_write_panel_##name)};                \
        multiply_codes(&kernels, product);                                                        \
    }                                                                                             \
    static bool MBD_FOR_ISA(mbd_prepare_x_##name)(const float *floats, const int16_t *integers,   \
                                                  int64_t width, uint8_t *prepared) {             \
        return prepare_x(code_format_of(format).x, floats, integers, width, prepared);            \
    }
#define KERNELS(format, name, panels) \
    IN_PLACE_TILE(format, name) SHARING_KERNELS(format, name, panels, name)
#define X(format, name) KERNELS(format, name, name)
X(MBD_I8, i8)
X(MBD_I4, i4)
X(MBD_Q8_0, q8_0)
X(MBD_Q4_0, q4_0)
MBD_VECTOR_BLOCK_FORMATS(X)
#undef X
KERNELS(MBD_U8, u8, i8)
KERNELS(MBD_U4, u4, i4)
KERNELS(MBD_BITPLANE_I4, bitplane_i4, i4)
KERNELS(MBD_BITPLANE_U4, bitplane_u4, i4)
SHARING_KERNELS(MBD_ROWWISE_U8, rowwise_u8, i8, u8)
SHARING_KERNELS(MBD_ROWWISE_U4, rowwise_u4, i4, u4)

#define X(format, name)                                         \
    [format] = {.prepare_x = MBD_FOR_ISA(mbd_prepare_x_##name), \
                .codes = MBD_FOR_ISA(mbd_gemv_##name),          \
                .write_panel = MBD_FOR_ISA(mbd_write_panel_##name)},
static const mbd_gemv_kernels gemv_kernels[MBD_FORMAT_END] = {
    MBD_VECTOR_CODE_FORMATS(X) MBD_VECTOR_PLANE_FORMATS(X) MBD_VECTOR_BLOCK_FORMATS(X)};
#undef X

MBD_FAMILY = {.gemv = gemv_kernels};
