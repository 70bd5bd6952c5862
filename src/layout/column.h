/* A column is one field of every record, wherever it lies. Its codes move to and from plain arrays
 * a tile of slots at a time. */
#ifndef MBD_LAYOUT_COLUMN_H
#define MBD_LAYOUT_COLUMN_H

#include "kernels/layout.h"
#include "layout/view.h"

typedef enum mbd_access {
    MBD_ACCESS_NONE,   /* null */
    MBD_ACCESS_ARRAY,  /* the codes are a plain array already */
    MBD_ACCESS_RUNS,   /* a run of them in each block */
    MBD_ACCESS_PLANES, /* bytesplit */
    MBD_ACCESS_STREAM, /* a bit stream of this field alone */
    MBD_ACCESS_EACH,   /* anything else, one code at a time */
} mbd_access;

typedef struct mbd_column {
    const mbd_view *view; /* NULL for a caller's array */
    const mbd_field *field;
    const mbd_segment *segment;
    uint8_t *start; /* of the segment */
    int64_t room;   /* from there to the end of the blob */
    int64_t plane;
    int64_t slot_bytes; /* the segment's, for each slot */
    int64_t share;      /* this column's part of 64 slots' bytes, were all parts equal */
    mbd_access access;
    int size;     /* of each code in a plain array */
    bool decodes; /* a stream of floats is read as f32 or f64, and not as codes */
} mbd_column;

/* Some slots: those of `list`, or if that is NULL a range. */
typedef struct mbd_tile {
    int64_t first, count;
    const int64_t *list;
} mbd_tile;

/* `listed` says that its tiles will have lists. */
mbd_column mbd_column_of_view(const mbd_view *view, const mbd_field *field, bool listed);
/* Its start is left to set. */
mbd_column mbd_column_of_array(const mbd_segment *segment, const mbd_field *field);

/* For a byte that is not in a bit stream or mapped. */
MBD_INLINE uint8_t *mbd_column_at(const mbd_column *column, int64_t slot) {
    return column->start + mbd_offset_in_segment(column->segment, column->field, slot);
}

/* Bytes are swapped here only under PLANES and EACH, and signs extended only under STREAM. `spare`
 * has as much room as `codes`. Only a user's mapping can fail. */
mbd_status mbd_column_get(const mbd_layout_kernels *kernels, const mbd_column *column,
                          mbd_tile tile, uint8_t *codes, uint8_t *spare, mbd_error *error);
mbd_status mbd_column_put(const mbd_layout_kernels *kernels, const mbd_column *column,
                          mbd_tile tile, const uint8_t *codes, uint8_t *spare, mbd_error *error);

MBD_INLINE void prefetch_range(const uint8_t *base, int64_t start, int64_t bytes) {
    for (int64_t at = start; at < start + bytes; at += MBD_CACHE_LINE) {
        prefetch_beyond(base, at);
        __asm__ volatile(""); /* or gcc drops a loop that only prefetches */
    }
}

/* Prefetches what its segment holds for a range of slots: the share of this column, or of so many
 * `members` from it on. */
MBD_INLINE void mbd_column_prefetch(const mbd_column *column, int64_t first, int64_t count,
                                    int members) {
    if (column->access == MBD_ACCESS_ARRAY) {
        prefetch_range(column->start, first * column->size, count * column->size);
    } else if (column->access == MBD_ACCESS_PLANES && !column->field->plane) {
        for (int k = 0; k < column->field->bytes; k++)
            prefetch_range(column->start, k * column->plane + first, count);
    } else if (column->access == MBD_ACCESS_RUNS || column->access == MBD_ACCESS_PLANES) {
        const int64_t share = count * column->share / 64;
        if (column->share < 64 * MBD_CACHE_LINE)
            prefetch_range(column->start,
                           first * column->slot_bytes + column->field->member * share,
                           members * share);
    }
}

/* Whether `count` or `heatmap` applies, and their bookkeeping for a tile. */
bool mbd_column_is_watched(const mbd_column *column);
mbd_status mbd_column_note(const mbd_column *column, mbd_tile tile, bool is_write,
                           mbd_error *error);

#endif
