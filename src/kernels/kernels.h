/* What kernels take, and how they are found.
 *
 * A kernel allocates nothing, starts no thread, keeps no state, and reads no byte outside the rows
 * that it is given. Each output depends on its own inputs alone, never on how the work was cut. */
#ifndef MBD_KERNELS_KERNELS_H
#define MBD_KERNELS_KERNELS_H

#include <membound/lookup.h>

#include "codec/codec.h"
#include "kernels/hot_map.h"

/* A list of rows goes on for this many more pointers, which kernels prefetch but never read. */
enum { MBD_LOOKAHEAD = 32 };

/* Rows at equal distances. */
typedef struct mbd_strided_rows {
    const uint8_t *first;
    int64_t stride;
    int64_t count;
} mbd_strided_rows;

typedef enum mbd_combine {
    MBD_COMBINE_NONE, /* out[i] = rows[i], for whole blocks of the rows of one bag */
    MBD_COMBINE_SUM,  /* out = (carry + scale * sum(weights[i] * rows[i])) / divisor */
    MBD_COMBINE_MAX,  /* out = max(carry, weights[i] * rows[i]), or -infinity for no rows */
} mbd_combine;

/* A lookup of some bags, whose rows and weights follow one another. */
typedef struct mbd_lookup {
    const uint8_t *const *rows;
    const float *weights;
    const int32_t *sizes; /* the rows in each bag */
    int64_t bags;
    int64_t width;        /* of a whole row */
    int64_t first_column; /* a multiple of MBD_GROUP; `carry` and `out` begin at this column */
    int64_t columns;
    const float *carry;    /* [bags, columns], or NULL; may be `out` */
    const float *scales;   /* one for each bag, or NULL for 1 */
    const float *divisors; /* the same */
    float *out;
    /* If not 0, every weight is this finite number, and no bag has over MBD_MOST_ADDED rows. */
    float common_weight;
    /* If not 0, each weight is also multiplied by the f32 that lies so far into its row. */
    int64_t row_scale_at;
} mbd_lookup;

/* So many bytes can be added in 16 bits. */
enum { MBD_MOST_ADDED = 256 };

/* Whether a format's lookup kernels heed row_scale_at. */
MBD_INLINE bool mbd_kernels_read_row_scales(mbd_format format) {
    return format == MBD_I8 || format == MBD_U8 || format == MBD_I4 || format == MBD_U4;
}

typedef enum mbd_wide_step {
    MBD_WIDE_SUM,       /* f64 totals += weights[i] * rows[i] */
    MBD_WIDE_EXACT_SUM, /* of integers: 64-bit totals, which wrap around */
    MBD_WIDE_MAX,       /* f64 totals for f64, u64 for u64, and otherwise i64 */
} mbd_wide_step;

/* Takes rows of f64, or of 32- or 64-bit integers, into a total for each column. */
typedef struct mbd_wide_lookup {
    mbd_format format;
    mbd_wide_step step;
    const uint8_t *const *rows;
    const double *weights;
    int64_t count;
    int64_t width;
    void *totals;
    int64_t *highs; /* an exact sum of 64-bit integers also adds up their high halves */
} mbd_wide_lookup;

/* out[p] = sigmoid(dot(hidden[p], gate[p]) + bias) / heads, for up to MBD_GATES positions. */
enum { MBD_GATES = 32 };
typedef struct mbd_gates {
    const float *hidden;
    const float *gate;
    int64_t gate_stride;
    int64_t width;
    int64_t positions;
    float bias;
    float heads;
} mbd_gates;

/* Separate scales for some rows, one for every `columns` columns, which is a multiple of MBD_GROUP.
 */
typedef struct mbd_block_scales {
    const float *values; /* [rows, per_row], or NULL for none */
    int64_t per_row;
    int64_t columns;
} mbd_block_scales;

/* out[v * out_stride + r] = dot(rows[r], x + v * width). */
typedef struct mbd_float_product {
    mbd_strided_rows rows;
    int64_t width;
    const float *x;
    int64_t vectors;
    mbd_block_scales scales;
    float *out;
    int64_t out_stride;
    /* NULL, or room that makes it faster: as large as x for FP8 and up to MBD_FEW_VECTORS, and
     * MBD_MANY_VECTORS_ROOM bytes where mbd_are_many_vectors. */
    float *room;
} mbd_float_product;

enum { MBD_FEW_VECTORS = 4, MBD_MANY_VECTORS_ROOM = 192 << 10 };

/* Whether it pays to transpose the rows. With fewer lanes, adding across them costs too little. */
MBD_INLINE bool mbd_are_many_vectors(int64_t vectors, int lanes) {
    return lanes >= 16 && vectors >= 64;
}

/* out[v * out_stride + c] += the sum over r of x[v * x_stride + r] * rows[r][first_column + c], for
 * each of `columns` columns. They begin and end with whole groups and blocks, or end with the row,
 * and fill a vector at least. A row may also have one scale for all its columns. */
typedef struct mbd_column_product {
    mbd_strided_rows rows;
    int64_t width;
    int64_t first_column;
    int64_t columns;
    const float *x;
    int64_t x_stride;
    int64_t vectors;
    mbd_block_scales scales;
    float *out;
    int64_t out_stride;
} mbd_column_product;

/* A vector in 8-bit groups, arranged as one set of kernels wants it for one format. A header comes
 * first, then for each group its own header and its values. */
typedef struct mbd_x_header {
    float sum; /* of the rounded values */
    float unused;
} mbd_x_header;

typedef struct mbd_x_group {
    float scale;
    union {
        int32_t offset; /* takes a dot product with levels to one with codes */
        float sum;      /* of the rounded values, for a format whose groups have a minimum */
    };
} mbd_x_group;

/* Enough for any arrangement. */
MBD_INLINE int64_t mbd_x_bytes(int64_t width) {
    const int64_t group_bytes = 2 * sizeof(mbd_x_group) + MBD_GROUP * sizeof(int16_t);
    return (int64_t)sizeof(mbd_x_header) + mbd_divide_up(width, MBD_GROUP) * group_bytes;
}

/* The product of 4- or 8-bit rows with prepared vectors, each mbd_x_bytes(width) from the last. */
typedef struct mbd_code_product {
    mbd_strided_rows rows; /* when packed, the stride is from one panel to the next */
    bool packed;
    int64_t width;
    const uint8_t *x;
    int64_t vectors;
    mbd_block_scales scales; /* only for formats with no scale of their own */
    bool integer;            /* write int32, ignoring every scale; otherwise f32 */
    void *out;
    int64_t out_stride;
    uint8_t *room; /* for two panels, if rows in place meet several vectors */
} mbd_code_product;

/* Rows of bit planes, at least 128 wide, times one vector of i4 or u4 values. */
typedef struct mbd_plane_product {
    mbd_strided_rows rows;
    int64_t width;
    bool signed_rows;
    const int16_t *x;
    bool signed_x;
    int32_t *out;
} mbd_plane_product;

/* Every set has both ways of bit_serial_loops.h, so that a benchmark can check its choice. */
typedef struct mbd_plane_kernels {
    void (*by_counting)(const mbd_plane_product *product);
    void (*by_tables)(const mbd_plane_product *product);
    bool counting_is_faster;
} mbd_plane_kernels;

/* One format's kernels on one instruction set. Any of them may be NULL. */
typedef struct mbd_lookup_kernels {
    void (*combine[3])(const mbd_lookup *lookup); /* by mbd_combine */
} mbd_lookup_kernels;

/* Makes one panel of the first rows. */
typedef void mbd_panel_writer(const mbd_strided_rows *rows, int64_t width, uint8_t *panel);

/* Decodes some columns of a row. They are whole blocks, and fill whole vectors. */
typedef void mbd_row_decoder(const uint8_t *row, int64_t width, int64_t first, int64_t columns,
                             float *out);

typedef struct mbd_gemv_kernels {
    mbd_row_decoder *decode; /* NULL for the reference */
    void (*floats)(const mbd_float_product *product);
    void (*columns)(const mbd_column_product *product);

    /* Rounds `floats`, or if that is NULL copies `integers`, which go from -128 to 255 and are only
     * for formats with small codes. Returns false if these kernels cannot multiply by the values,
     * as when one is not finite. */
    bool (*prepare_x)(const float *floats, const int16_t *integers, int64_t width,
                      uint8_t *prepared);
    void (*codes)(const mbd_code_product *product);
    mbd_panel_writer *write_panel; /* NULL for the reference */
} mbd_gemv_kernels;

/* mbd_encode_row for one format. */
typedef int64_t (*mbd_encoder)(const float *values, int64_t width, uint8_t *row);

typedef struct mbd_id_kernels {
    /* Turns `count` ids from `first` on into pointers. Returns false if any id is bad. */
    bool (*locate)(const mbd_ids *ids, int64_t first, int64_t count, const mbd_strided_rows *rows,
                   const uint8_t **out);
    /* Copies rows of 1, 2, 4 or 8 bytes. Returns false if any id is bad, and never follows one. */
    bool (*copy_values)(mbd_ids ids, mbd_strided_rows rows, int64_t row_bytes, void *out);
    /* Points the addresses of those ids that have hot copies at them. Returns how many do. */
    int64_t (*redirect)(const mbd_hot_map *map, mbd_ids ids, const uint8_t **addresses);
} mbd_id_kernels;

typedef struct mbd_isa_kernels {
    const char *name;
    unsigned features; /* the MBD_CPU_ flags that it needs */
    /* Floats in a vector: the fewest columns that the float kernels take, and the rows in a panel.
     */
    int lanes;
    const struct mbd_isa_kernels *base; /* the set that it builds on; NULL for the reference */
    const mbd_id_kernels *ids;
    void (*gates)(const mbd_gates *gates, float out[MBD_GATES]);
    void (*wide)(const mbd_wide_lookup *lookup);
    const mbd_lookup_kernels *lookup; /* by format */
    const mbd_gemv_kernels *gemv;     /* by format */
    const mbd_encoder *encode;        /* by format; NULL where the codec does it */
    const struct mbd_converters *converters;
    const struct mbd_engram_kernels *engram;
    const struct mbd_layout_kernels *layout;
    const mbd_plane_kernels *planes; /* NULL for the reference */
} mbd_isa_kernels;

/* The set that new tables use. */
const mbd_isa_kernels *mbd_current_kernels(void);

/* The best set for a CPU with these MBD_CPU_ flags. */
const mbd_isa_kernels *mbd_best_kernels(unsigned features);

/* This set or, for rows shorter than its vectors, the best below it whose vectors they fill. */
MBD_INLINE const mbd_isa_kernels *mbd_kernels_for_width(const mbd_isa_kernels *isa, int64_t width) {
    while (width < isa->lanes && isa->base)
        isa = isa->base;
    return isa;
}

/* Whether a set's float kernels read rows of this format and width. Their last vector overlaps the
 * one before it, so it must begin on a whole byte. */
MBD_INLINE bool mbd_has_float_kernels(const mbd_isa_kernels *isa, mbd_format format,
                                      int64_t width) {
    return isa->gemv[format].floats && width >= isa->lanes &&
           width % mbd_formats[format].block_values == 0;
}

/* mbd_decode_row, on a kernel where there is one. */
void mbd_decode_values(const mbd_isa_kernels *isa, mbd_format format, const uint8_t *row,
                       int64_t width, float *out);

/* mbd_cast_row, on kernels where there are some. The values may also be quantised: to a row-wise
 * format from aligned f32, and to blocks from any format that f32 holds. */
int64_t mbd_cast_values(const mbd_isa_kernels *isa, mbd_format from, const void *values,
                        mbd_format to, uint8_t *out, int64_t count);

/* The reference. It takes any width; its float kernels read f32 alone, after the codec. */
extern const mbd_isa_kernels mbd_scalar_kernels;

#endif
