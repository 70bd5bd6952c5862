/* The kernels behind copies between layouts. Each works on an array of values of 1, 2, 4 or 8
 * bytes at any alignment, and its output never overlaps its input. */
#ifndef MBD_KERNELS_LAYOUT_H
#define MBD_KERNELS_LAYOUT_H

#include <membound/codecs.h>

#include "kernels/variants.h"

typedef struct mbd_float_code {
    int exponent_bits, mantissa_bits;
    mbd_rounding rounding;
    mbd_overflow overflow;
} mbd_float_code;

enum {
    MBD_BIT_GROUP = 16, /* values, which fill whole bytes at any width */
    MBD_BIT_SLACK = 32, /* the bytes after its last group that a kernel may read or overwrite */
    MBD_WINDOW_BYTES = 16,
    MBD_WINDOW_WORDS = 4,
    MBD_SHEET_BYTES = 64,
    MBD_SHEET_RECORDS = 16,   /* the fewest that move as sheets */
    MBD_MOST_COLUMNS = 8,     /* of a window */
    MBD_TILE_BYTES = 8 << 10, /* what callers take at a time, and so how far kernels look ahead */
    MBD_PICK_NONE = 0x80,
};

/* Up to four fields that lie within 16 bytes of each record, and so move between records and
 * columns in one transposition. Each field has a word of the transposition to itself; one of 8
 * bytes has two. Larger fields come first, and the last is repeated to fill the words. A field of 3
 * bytes has a column of size 4, and no place for its last byte.
 *
 * A woven window is instead a whole record of 2 to 8 fields that all have 8 bytes or, for writing
 * only, 4. Its columns are those fields in order, and it has no words. */
typedef struct mbd_window {
    int64_t stride;
    int columns; /* one for each word, unless it is woven */
    bool is_woven;
    uint8_t size[MBD_MOST_COLUMNS]; /* of the field that begins in each word, or 0 */
    uint8_t at[MBD_MOST_COLUMNS];   /* its offset in the window */
    /* Stores may overwrite the whole window: every byte belongs to one of these fields, in this
     * record or a later one. Otherwise the other bytes are read and written back. */
    bool is_full;
    /* For each byte of the words its place in the window, and the reverse; or MBD_PICK_NONE. */
    uint8_t to_words[MBD_WINDOW_BYTES], to_window[MBD_WINDOW_BYTES];
} mbd_window;

enum { MBD_WHOLE_WORD, MBD_WHOLE_LONG, MBD_NARROW_FIELDS };

/* A whole record of up to 64 bytes, for the sets that move it in one transposition. Its stride is a
 * multiple of 4, and each field's offset a multiple of its size. */
typedef struct mbd_sheet {
    int stride;
    uint8_t size[MBD_SHEET_BYTES]; /* of the field that begins at each offset, or 0 */
    /* Set by mbd_finish_sheet. */
    int longs;               /* 2, 4 or 8: the 64-bit lanes that a record is spread over */
    uint64_t contents;       /* for each kind of content, a bit for each word */
    uint64_t filled;         /* the fields' bytes among a vector's 8 / longs records */
    uint8_t order[2][2][16]; /* for reading and for writing: what spreads them, or closes them up */
} mbd_sheet;

/* Completes a sheet that has its stride and sizes. */
void mbd_finish_sheet(mbd_sheet *sheet);

/* Columns that are not plain arrays but lie in an aosoa, whose lanes are a multiple of 8. */
typedef struct mbd_blocks {
    int64_t lanes; /* 0 for plain arrays */
    int64_t bytes;
} mbd_blocks;

typedef struct mbd_layout_kernels {
    void (*copy_runs)(uint8_t *to, int64_t to_stride, const uint8_t *from, int64_t from_stride,
                      int64_t bytes, int64_t runs);
    void (*swap)(uint8_t *to, const uint8_t *from, int size, int64_t count);

    /* Integers. `least` and `most` are in the values' own type. */
    void (*resize)(uint8_t *to, int to_size, const uint8_t *from, int from_size, bool is_signed,
                   int64_t count);
    void (*keep_bits)(uint8_t *to, const uint8_t *from, int size, int bits, bool extend_sign,
                      int64_t count);
    /* The range must hold a power of two of values. */
    bool (*all_within)(const uint8_t *from, int size, uint64_t least, uint64_t most, int64_t count);
    void (*clamp)(uint8_t *to, const uint8_t *from, int size, bool is_signed, uint64_t least,
                  uint64_t most, int64_t count);

    /* Between f32 or f64 and codes of the same size. */
    void (*encode)(uint8_t *to, const uint8_t *from, int size, mbd_float_code code, int64_t count);
    void (*decode)(uint8_t *to, const uint8_t *from, int size, mbd_float_code code, int64_t count);
    void (*cast_floats)(uint8_t *to, const uint8_t *from, int from_size, int64_t count);

    /* Byte k of the values, for k below `bytes`, lies in planes[k]. The rest are 0. */
    void (*split)(uint8_t *const *planes, const uint8_t *from, int size, int bytes, int64_t count);
    void (*join)(uint8_t *to, uint8_t *const *planes, int size, int bytes, int64_t count);

    /* Packing keeps each value's low bits. */
    void (*pack)(uint8_t *stream, const uint8_t *from, int size, int bits, int64_t groups);
    void (*unpack)(uint8_t *to, const uint8_t *stream, int size, int bits, bool is_signed,
                   int64_t groups);
    /* unpack and decode in one pass. */
    void (*unpack_floats)(uint8_t *to, const uint8_t *stream, int size, mbd_float_code code,
                          int64_t groups);

    /* Touches no byte past the last record's window, nor past `count` strides. With blocks,
     * `count` is a multiple of their lanes and the stride is no less than a window. */
    void (*move_window)(bool writes, uint8_t *const *columns, uint8_t *records,
                        const mbd_window *window, mbd_blocks blocks, int64_t count);

    /* Touches only the fields' bytes. `columns` is by offset. NULL where windows are quicker. */
    void (*move_sheet)(bool writes, uint8_t *const *columns, uint8_t *records,
                       const mbd_sheet *sheet, int64_t count);

    /* Writes whole, aligned cache lines past the caches. Other threads may not see them until
     * finish_lines. Both are NULL where there are no such stores. */
    void (*write_lines)(uint8_t *to, const uint8_t *from, int64_t bytes);
    void (*finish_lines)(void);
} mbd_layout_kernels;

extern const mbd_layout_kernels mbd_layout_kernels_scalar;

#endif
