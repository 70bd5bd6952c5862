/* Transpositions between whole records and columns, with one load or store for each vector of
 * records. Eight records are transposed as 64-bit lanes. Two such eights then give a vector of each
 * word, from which narrower fields are shifted. */
#include "kernels/bytes.h"

#ifdef MBD_PERMUTES_VECTORS

/* The orders that take the even, or the odd, lanes of `words` words from two vectors. */
MBD_INLINE vint unzipping(int words, int odd) {
    const vsigned i = lane_numbers();
    return (vint)(i + (i & -words) + odd * words);
}

/* The reverse: they give the first, or the second, of those two vectors. */
MBD_INLINE vint zipping(int words, int second) {
    const vsigned i = lane_numbers();
    return (vint)((i & words) * (LANES / words) + (i >> 1 & -words) + (i & (words - 1)) +
                  second * (LANES / 2));
}

/* Unzipping log2(longs) times turns eight records into a vector for each of their longs, and
 * zipping turns them back. The round that is next to the records takes the sheet's own orders. */
MBD_INLINE void transpose_longs(bool writes, int longs, vint v[8], const vint own[2]) {
    MBD_UNROLL
    for (int round = 2; round <= longs; round *= 2) {
        vint next[8];
        MBD_UNROLL
        for (int i = 0; i < longs; i++) {
            const int pair = i / 2, k = i % 2, far = pair + longs / 2;
            if (writes)
                next[i] = vi_permute_two(v[pair], v[far], round == longs ? own[k] : zipping(2, k));
            else
                next[k ? far : pair] = vi_permute_two(v[2 * pair], v[2 * pair + 1],
                                                      round == 2 ? own[k] : unzipping(2, k));
        }
        MBD_UNROLL
        for (int i = 0; i < longs; i++)
            v[i] = next[i];
    }
}

/* What a loop needs for the fields that fill a word or two, to be kept in registers: on Zen 5,
 * loading it at each step halves the speed. */
typedef struct sheet_pass {
    uint8_t *words[MBD_SHEET_BYTES / 4];
    uint64_t contents;
    uint8_t *const *columns;
    const uint8_t *size;
    int64_t first;
} sheet_pass;

MBD_INLINE bool holds(const sheet_pass *pass, int content, int w) {
    return pass->contents >> (MBD_SHEET_BYTES / 4 * content + w) & 1;
}

MBD_INLINE void store_word(const sheet_pass *pass, int w, vint word) {
    if (__builtin_expect(holds(pass, MBD_WHOLE_WORD, w), 1)) {
        vi_store(pass->words[w] + 4 * pass->first, word);
    } else if (holds(pass, MBD_NARROW_FIELDS, w)) {
        const uint32_t sizes = mbd_load_u32(pass->size + 4 * w);
        uint8_t *const *columns = pass->columns + 4 * w;
        MBD_UNROLL
        for (int k = 0; k < 4; k++) {
            if (sizes >> 8 * k & 1)
                vi_store_narrow(columns[k] + pass->first, vi_shift_right(word, 8 * k), 1);
            else if (k % 2 == 0 && sizes >> 8 * k & 2)
                vi_store_narrow(columns[k] + 2 * pass->first, vi_shift_right(word, 8 * k), 2);
        }
    }
}

MBD_INLINE vint load_word(const sheet_pass *pass, int w) {
    if (__builtin_expect(holds(pass, MBD_WHOLE_WORD, w), 1))
        return vi_load(pass->words[w] + 4 * pass->first);
    vint word = vi_all(0);
    if (holds(pass, MBD_NARROW_FIELDS, w)) {
        const uint32_t sizes = mbd_load_u32(pass->size + 4 * w);
        uint8_t *const *columns = pass->columns + 4 * w;
        MBD_UNROLL
        for (int k = 0; k < 4; k++) {
            if (sizes >> 8 * k & 1)
                word |= vi_shift_left(vi_load_u8(columns[k] + pass->first), 8 * k);
            else if (k % 2 == 0 && sizes >> 8 * k & 2)
                word |= vi_shift_left(vi_load_u16(columns[k] + 2 * pass->first), 8 * k);
        }
    }
    return word;
}

/* Between the columns of words w and w + 1, and that long of two eights of records. */
MBD_INLINE void move_long(bool writes, const sheet_pass *pass, int w, vint *low, vint *high) {
    const bool is_long = __builtin_expect(holds(pass, MBD_WHOLE_LONG, w), 0);
    if (is_long && writes) {
        *low = vi_load(pass->words[w] + 8 * pass->first);
        *high = vi_load(pass->words[w] + 8 * pass->first + VECTOR_BYTES);
    } else if (is_long) {
        vi_store(pass->words[w] + 8 * pass->first, *low);
        vi_store(pass->words[w] + 8 * pass->first + VECTOR_BYTES, *high);
    } else if (writes) {
        const vint even = load_word(pass, w), odd = load_word(pass, w + 1);
        *low = vi_permute_two(even, odd, zipping(1, 0));
        *high = vi_permute_two(even, odd, zipping(1, 1));
    } else {
        store_word(pass, w, vi_permute_two(*low, *high, unzipping(1, 0)));
        store_word(pass, w + 1, vi_permute_two(*low, *high, unzipping(1, 1)));
    }
}

MBD_INLINE uint8_t *advanced(uint8_t *at, int64_t step) {
    at += step;
    POINTER_PIN(at); /* or each multiple of the step takes a register */
    return at;
}

/* `words` is 0, or the number of words in a record of nothing but whole words, which then needs no
 * branches. The last step overlaps the one before it. */
MBD_INLINE void sheet_of(bool writes, int longs, int words, uint8_t *const *columns,
                         uint8_t *records, const mbd_sheet *sheet, int64_t count) {
    const vint own[2] = {vi_load_u8(sheet->order[writes][0]), vi_load_u8(sheet->order[writes][1])};
    const int64_t step = 8 / longs * sheet->stride;
    const uint64_t filled = sheet->filled;
    sheet_pass pass = {.contents = words ? mbd_low_bits(words) : sheet->contents,
                       .columns = columns,
                       .size = sheet->size};
    MBD_UNROLL
    for (int w = 0; w < 2 * longs; w++)
        pass.words[w] = sheet->size[4 * w] ? columns[4 * w] : NULL;
    for (uint8_t *at = records; pass.first < count; pass.first += LANES) {
        if (__builtin_expect(pass.first > count - LANES, 0)) {
            pass.first = count - LANES;
            at = records + pass.first * sheet->stride;
        }
        if (!words)
            POINTER_PIN(pass.contents); /* or each test of it gets a place on the stack */
        POINTER_PIN(pass.first);
        vint v[2][8] = {0};
        MBD_UNROLL
        for (int eight = 0; !writes && eight < 2; eight++) {
            MBD_UNROLL
            for (int i = 0; i < longs; i++, at = advanced(at, step))
                v[eight][i] = vi_load_where(at, filled);
            transpose_longs(false, longs, v[eight], own);
        }
        MBD_UNROLL
        for (int i = 0; i < longs; i++) {
            if (i > longs / 2 && longs * 8 * i >= 8 * step)
                break;
            move_long(writes, &pass, 2 * i, &v[0][i], &v[1][i]);
        }
        MBD_UNROLL
        for (int eight = 0; writes && eight < 2; eight++) {
            transpose_longs(true, longs, v[eight], own);
            MBD_UNROLL
            for (int i = 0; i < longs; i++, at = advanced(at, step))
                vi_store_where(at, v[eight][i], filled);
        }
    }
}

static void move_sheet(bool writes, uint8_t *const *columns, uint8_t *records,
                       const mbd_sheet *sheet, int64_t count) {
#define SHEET(longs)                                                   \
    (writes ? sheet_of(true, longs, 0, columns, records, sheet, count) \
            : sheet_of(false, longs, 0, columns, records, sheet, count))
#define WORDS(words)                                                                            \
    else if (!writes && sheet->stride == 4 * (words) && sheet->contents == mbd_low_bits(words)) \
        sheet_of(false, (words) <= 4 ? 2 : 4, words, columns, records, sheet, count);
    if (sheet->longs == 8)
        SHEET(8);
    WORDS(2)
    WORDS(3) WORDS(4) WORDS(5) WORDS(6) WORDS(7) WORDS(8) else if (sheet->longs == 4) SHEET(4);
    else SHEET(2);
#undef WORDS
#undef SHEET
}

#endif
