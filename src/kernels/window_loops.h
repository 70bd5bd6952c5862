/* Transpositions between records and columns. */
#include "kernels/layout.h"

/* A loop is compiled for each way to fill a window's words, so that none has a branch. */
/* clang-format off */
#define WINDOW_SIZES(X)                                                                  \
    X(8, 0, 4, 4) X(8, 0, 4, 2) X(8, 0, 4, 1) X(8, 0, 2, 2) X(8, 0, 2, 1)  \
    X(8, 0, 1, 1) X(4, 4, 4, 4) X(4, 4, 4, 2) X(4, 4, 4, 1) X(4, 4, 2, 2) X(4, 4, 2, 1)  \
    X(4, 4, 1, 1) X(4, 2, 2, 2) X(4, 2, 2, 1) X(4, 2, 1, 1) X(4, 1, 1, 1) X(2, 2, 2, 2)  \
    X(2, 2, 2, 1) X(2, 2, 1, 1) X(2, 1, 1, 1) X(1, 1, 1, 1)
/* clang-format on */
#define SIZES(a, b, c, d) ((a) | (b) << 8 | (c) << 16 | (d) << 24)

/* What a loop is compiled for. Most windows are `in_order`, and need no shuffle of bytes. */
typedef struct window_kind {
    uint32_t sizes;
    bool in_order;
} window_kind;

MBD_INLINE int size_in_word(window_kind kind, int k) {
    return (int)(kind.sizes >> 8 * k & 0xff);
}

/* Two doubles are transposed whole. Anything else goes by words. */
MBD_INLINE bool has_two_doubles(window_kind kind) {
    return size_in_word(kind, 2) == 8;
}

/* Each block of row r holds one record's window: first this one, and then those `apart` from it. */
MBD_INLINE int row_record(window_kind kind, int r) {
    return has_two_doubles(kind) ? r % 2 + r / 2 * (LANES / 2) : r;
}

MBD_INLINE int apart(window_kind kind) {
    return has_two_doubles(kind) ? 2 : 4;
}

MBD_INLINE void transpose_rows(window_kind kind, vint v[4]) {
    if (!has_two_doubles(kind)) {
        transpose_blocks(v);
        return;
    }
    MBD_UNROLL
    for (int r = 0; r < 4; r += 2) {
        const vint first = vi_interleave(8, v[r], v[r + 1], 0);
        v[r + 1] = vi_interleave(8, v[r], v[r + 1], 1);
        v[r] = first;
    }
}

MBD_INLINE void store_column(window_kind kind, int k, uint8_t *at, const vint v[4]) {
    const int size = size_in_word(kind, k);
    if (size == 8 && has_two_doubles(kind)) {
        vi_store(at, v[k / 2]);
        vi_store(at + VECTOR_BYTES, v[k / 2 + 2]);
    } else if (size == 8) {
        const vint longs[2] = {vi_interleave(4, v[0], v[1], 0), vi_interleave(4, v[0], v[1], 1)};
        vi_store(at, vi_in_block_order(longs, 2, 0));
        vi_store(at + VECTOR_BYTES, vi_in_block_order(longs, 2, 1));
    } else if (size == 4) {
        vi_store(at, v[k]);
    } else if (size) {
        vi_store_narrow(at, v[k], size);
    }
}

MBD_INLINE void load_column(window_kind kind, int k, const uint8_t *at, vint v[4]) {
    const int size = size_in_word(kind, k);
    if (size == 8 && has_two_doubles(kind)) {
        v[k / 2] = vi_load(at);
        v[k / 2 + 2] = vi_load(at + VECTOR_BYTES);
    } else if (size == 8) {
        vi_load_split_longs(at, 32, v);
    } else if (size) {
        v[k] = size == 4 ? vi_load(at) : size == 2 ? vi_load_u16(at) : vi_load_u8(at);
    }
}

MBD_INLINE void read_records(window_kind kind, uint8_t *const columns[MBD_WINDOW_WORDS],
                             const uint8_t *records, int64_t stride, vint order) {
    vint v[4];
    MBD_UNROLL
    for (int r = 0; r < 4; r++) {
        const uint8_t *first = records + row_record(kind, r) * stride;
        v[r] = vi_load_blocks(first, apart(kind) * stride);
        v[r] = kind.in_order ? v[r] : vi_pick_bytes(v[r], order);
    }
    transpose_rows(kind, v);
    MBD_UNROLL
    for (int k = 0; k < 4; k++)
        store_column(kind, k, columns[k], v);
}

MBD_INLINE void write_records(window_kind kind, uint8_t *const columns[MBD_WINDOW_WORDS],
                              uint8_t *records, int64_t stride, vint order) {
    vint v[4] = {0};
    MBD_UNROLL
    for (int k = 0; k < 4; k++)
        load_column(kind, k, columns[k], v);
    transpose_rows(kind, v);
    MBD_UNROLL
    for (int r = 0; r < 4; r++) {
        const uint8_t *first = records + row_record(kind, r) * stride;
        if (!kind.in_order)
            v[r] = vi_fill_unpicked(vi_pick_bytes(v[r], order),
                                    vi_load_blocks(first, apart(kind) * stride), order);
    }
    /* In order of address, because a short record's window runs into the next record. */
    MBD_UNROLL
    for (int k = 0; k < LANES; k++) {
        const int row = has_two_doubles(kind) ? k % 2 + k / (LANES / 2) * 2 : k % 4;
        vi_store_block(records + k * stride, v[row], k / apart(kind) % BLOCKS);
    }
}

/* Records of like fields are woven from one vector of each column, and stored in whole vectors,
 * which takes fewer stores than windows do. Each block of a vector weaves records of its own. */
MBD_INLINE void weave_vectors(int size, int fields, uint8_t *const *columns, int64_t at,
                              uint8_t *records) {
    vint v[MBD_MOST_COLUMNS + 1];
    vint rows[MBD_MOST_COLUMNS];
    MBD_UNROLL
    for (int k = 0; k < fields; k++)
        v[k] = vi_load(columns[k] + at);
    v[fields] = (vint)((vids)v[0] >> 32); /* what follows the last field of an even record */
    MBD_UNROLL
    for (int row = 0; row < fields; row++) {
        vint longs[2];
        int which[2];
        MBD_UNROLL
        for (int q = 0; q < 2; q++) {
            const int value = (2 * row + q) * 8 / size;
            const int k = value % fields;
            const int record = value / fields;
            longs[q] = size == 8 ? v[k] : vi_interleave(4, v[k], v[k + 1], record / 2);
            which[q] = record % 2;
        }
        rows[row] = vi_pair_longs(longs[0], which[0], longs[1], which[1]);
    }
    MBD_UNROLL
    for (int k = 0; k < fields; k++) {
        vi_store(records + VECTOR_BYTES * k, vi_in_block_order(rows, fields, k));
        __asm__ volatile("" ::: "memory"); /* keeps the stores in order of address */
    }
}

/* The reverse, for LANES / 2 records of 8-byte fields. */
MBD_INLINE void unweave_vectors(int fields, uint8_t *const *columns, int64_t at,
                                const uint8_t *records) {
    vint rows[MBD_MOST_COLUMNS];
    MBD_UNROLL
    for (int row = 0; row < fields; row++)
        rows[row] = vi_load_blocks(records + 16 * row, 16 * fields);
    MBD_UNROLL
    for (int k = 0; k < fields; k++)
        vi_store(columns[k] + at,
                 vi_pair_longs(rows[k / 2], k % 2, rows[(fields + k) / 2], (fields + k) % 2));
}

/* A pass over every `spacing`-th step of LANES records, from record `first` on. */
typedef struct window_pass {
    uint8_t *const *columns;
    int64_t block_bytes; /* 0 for plain arrays */
    uint8_t *records;
    int64_t first, spacing, steps;
} window_pass;

MBD_INLINE int64_t column_step(const window_pass *pass, int size) {
    return pass->block_bytes ? pass->block_bytes : LANES * size;
}

MBD_INLINE void weave_of(bool writes, int size, int fields, const window_pass *given) {
    window_pass pass = *given;
    uint8_t *columns[MBD_MOST_COLUMNS];
    MBD_UNROLL
    for (int k = 0; k < fields; k++)
        columns[k] = pass.columns[k];
    for (int64_t at = pass.first * size; pass.steps; pass.steps--, at += column_step(&pass, size)) {
        POINTER_PIN(at);
        MBD_UNROLL
        for (int part = 0; part < size / 4; part++) {
            uint8_t *records = pass.records + VECTOR_BYTES * part * fields;
            if (writes)
                weave_vectors(size, fields, columns, at + VECTOR_BYTES * part, records);
            else
                unweave_vectors(fields, columns, at + VECTOR_BYTES * part, records);
        }
        pass.records += pass.spacing * LANES * size * fields;
    }
}

MBD_INLINE void weave_fields(bool writes, int size, int fields, const window_pass *pass) {
    if (!writes)
        weave_of(false, 8, fields, pass);
    else if (size == 8)
        weave_of(true, 8, fields, pass);
    else
        weave_of(true, 4, fields, pass);
}

static __attribute__((noinline)) void weave_pass(bool writes, const window_pass *pass,
                                                 const mbd_window *window) {
#define WEAVE(fields)                \
    if (window->columns == (fields)) \
    weave_fields(writes, window->size[0], fields, pass)
    WEAVE(2);
    WEAVE(3);
    WEAVE(4);
    WEAVE(5);
    WEAVE(6);
    WEAVE(7);
    WEAVE(8);
#undef WEAVE
}

MBD_INLINE void pass_of(bool writes, window_kind kind, const window_pass *given, int64_t stride,
                        vint order) {
    window_pass pass = *given;
    uint8_t *columns[MBD_WINDOW_WORDS];
    MBD_UNROLL
    for (int k = 0; k < MBD_WINDOW_WORDS; k++)
        columns[k] = pass.columns[k] + pass.first * size_in_word(kind, k);
    for (; pass.steps; pass.steps--, pass.records += pass.spacing * LANES * stride) {
        if (writes)
            write_records(kind, columns, pass.records, stride, order);
        else
            read_records(kind, columns, pass.records, stride, order);
        MBD_UNROLL
        for (int k = 0; k < MBD_WINDOW_WORDS; k++)
            columns[k] += column_step(&pass, size_in_word(kind, k));
    }
}

MBD_INLINE void run_pass(bool writes, const window_pass *pass, const mbd_window *window) {
    const vint order = vi_repeat_block(writes ? window->to_window : window->to_words);
    const uint32_t sizes = mbd_load_u32(window->size);
    const uint32_t offsets = window->is_full ? mbd_load_u32(window->at) : 0;
#define PASS(...) pass_of(writes, (window_kind){__VA_ARGS__}, pass, window->stride, order)
#define X(a, b, c, d) else if (sizes == SIZES(a, b, c, d)) PASS(SIZES(a, b, c, d), false);
    if (sizes == SIZES(4, 4, 4, 4) && offsets == SIZES(0, 4, 8, 12))
        PASS(SIZES(4, 4, 4, 4), true);
    else if (sizes == SIZES(4, 4, 4, 4) && offsets == SIZES(0, 4, 8, 8))
        PASS(SIZES(4, 4, 4, 0), true);
    else if (sizes == SIZES(8, 0, 8, 0))
        PASS(SIZES(8, 0, 8, 0), true);
    WINDOW_SIZES(X)
#undef X
#undef PASS
}

static __attribute__((noinline)) void read_pass(const window_pass *pass, const mbd_window *window) {
    run_pass(false, pass, window);
}

static __attribute__((noinline)) void write_pass(const window_pass *pass,
                                                 const mbd_window *window) {
    run_pass(true, pass, window);
}

static void move_window(bool writes, uint8_t *const *columns, uint8_t *records,
                        const mbd_window *window, mbd_blocks blocks, int64_t count) {
    /* Windows move 16 bytes at a time, and so gain nothing from more than two blocks. */
    if (LANES > 8 && (!window->is_woven || blocks.lanes % LANES)) {
        NARROWER.move_window(writes, columns, records, window, blocks, count);
        return;
    }
    /* The last windows of short records would reach past the end. */
    const bool overreaches = window->stride < MBD_WINDOW_BYTES && !window->is_woven;
    const int64_t spare = overreaches ? 15 / (int)window->stride : 0;
    const int64_t done = mbd_max(count - spare, 0) / LANES * LANES;
    window_pass pass = {.columns = columns,
                        .block_bytes = blocks.bytes,
                        .spacing = blocks.lanes ? blocks.lanes / LANES : 1};
    pass.steps = pass.spacing == 1 ? done / LANES : done / blocks.lanes;
    for (; pass.first < pass.spacing * LANES; pass.first += LANES) {
        pass.records = records + pass.first * window->stride;
        if (LANES > 8 || window->is_woven)
            weave_pass(writes, &pass, window);
        else
            (writes ? write_pass : read_pass)(&pass, window);
    }
    if (done == count)
        return;
    /* One more step, which overlaps the one before it, is quicker than a narrower set's. */
    const bool overlaps = done && !spare;
    const int64_t first = overlaps ? count - LANES : done;
    uint8_t *rest[MBD_MOST_COLUMNS];
    for (int k = 0; k < window->columns; k++)
        rest[k] = columns[k] + first * window->size[k];
    (overlaps ? move_window : NARROWER.move_window)(writes, rest, records + first * window->stride,
                                                    window, blocks, count - first);
}
