/* The one engine behind copies, packing and unpacking: it moves some columns into others.
 *
 * Each pair of columns takes one of three routes. Segments that are alike are mirrored by memcpy.
 * Two columns that have their segments to themselves go alone, in long tiles. The rest go together
 * in short tiles, so that each record is fetched from memory once.
 *
 * Planning all that takes longer than a small call's work, so a view keeps its latest transfers. */
#ifndef MBD_LAYOUT_TRANSFER_H
#define MBD_LAYOUT_TRANSFER_H

#include "layout/recode.h"

typedef enum mbd_route {
    MBD_ROUTE_NONE, /* the target is null, or another pair mirrors its segment */
    MBD_ROUTE_MIRROR,
    MBD_ROUTE_ALONE,
    MBD_ROUTE_TOGETHER,
    MBD_ROUTE_WINDOWS, /* together, and with nothing left to do between the windows */
    MBD_ROUTE_STRIP,   /* together, as bytes that are adjacent in the records of both ends */
} mbd_route;

enum { MBD_TILE_STEP = 64 }; /* slots, which fill whole vectors and whole words of bits */
enum { MBD_LONGEST_TILE = 4096 };

enum { MBD_FROM, MBD_TO }; /* the two ends */

/* Where a tile's codes lie as a plain array: in the column at `end`, or else in the stage, at
 * `stage` times the length of a tile. */
typedef struct mbd_place {
    bool exists, is_staged;
    int end;
    int64_t stage;
} mbd_place;

typedef struct mbd_pair {
    mbd_column ends[2];
    mbd_route route;
    bool in_window[2];
    /* Up to four adjacent fields of one byte share a word of a window, and are then split. The
     * first has their number, and each points to the next. */
    uint8_t bundled[2];
    struct mbd_pair *next_byte[2];
    int strip_fields; /* for the first of a strip, and otherwise 0 */
    int64_t strip_bytes;
    mbd_place places[2];
    mbd_recoding recoding;
} mbd_pair;

/* A window, and the pair that fills each of its columns. */
typedef struct mbd_pair_window {
    mbd_window shape;
    int64_t offset; /* in a record */
    mbd_pair *pairs[MBD_MOST_COLUMNS];
} mbd_pair_window;

typedef struct mbd_transfer_end {
    const mbd_view *view; /* NULL for a caller's array, which begins with record `first` */
    bool listed;          /* its slots are not in the order of the walk */
    bool is_struct;
    mbd_pair_window *windows;
    int window_count;
    /* The same fields as one sheet, if its stride is not 0. */
    mbd_sheet sheet;
    int sheet_fields;
    mbd_pair *sheet_pairs[MBD_SHEET_BYTES];
} mbd_transfer_end;

/* It is one allocation, to be freed with free, and for one call at a time. */
typedef struct mbd_transfer {
    mbd_transfer_end ends[2];
    mbd_extents walk; /* numbers the records */
    mbd_pair *pairs;
    int pair_count;
    void *extra;  /* its maker's own room */
    uint64_t key; /* tells it from the others that a view keeps */

    /* Set for each call, as the start of an array's columns may be. */
    int64_t first, count;
    mbd_slice slice;

    /* Set by mbd_plan_routes. */
    int64_t stage_bytes;    /* for each record of a tile */
    int64_t together_bytes; /* the codes of one record that go together */
    int buffered_pairs;     /* those that go together, and need more than one window */
    mbd_blocks blocks;      /* of an aosoa that all windows can use in place of their stages */
    int64_t record_bytes;   /* all its codes, at both ends */
    int64_t chunk;          /* the records that a thread takes at a time */
    bool shares_target;     /* with fields or gaps that those that go together must not touch */
    bool is_one_window, is_one_sheet; /* those go through nothing else, and so need no tiles */
    bool has_strides;  /* a column outside the windows is in short runs, a stride apart */
    bool fills_planes; /* those include whole planes of bytes in the target */
    bool has_mirrors, has_loners, is_watched, calls_user;
} mbd_transfer;

/* Zeroed, with room for `pairs` of them and for `extra` bytes; or NULL. */
mbd_transfer *mbd_transfer_new(int pairs, size_t extra, mbd_error *error);

/* Whether a pair goes together, and at this end is a field among others in each record. */
static inline bool mbd_lies_in_records(const mbd_pair *pair, int end) {
    const mbd_column *column = &pair->ends[end];
    return pair->route == MBD_ROUTE_TOGETHER && column->access == MBD_ACCESS_RUNS &&
           column->segment->lanes == 1;
}

/* Whether such a field begins where another ends. */
static inline bool mbd_follows(const mbd_pair *pair, const mbd_pair *before, int end) {
    const mbd_column *a = &before->ends[end], *b = &pair->ends[end];
    return a->segment == b->segment && a->field->offset + a->size == b->field->offset;
}

/* Adds the windows for the pairs of one segment, which are in order of address. `room` is for as
 * many again. */
void mbd_find_windows(mbd_transfer_end *side, mbd_pair *const *pairs, int count, int end,
                      mbd_pair **room);

/* Describes the fields of all of an end's windows as a sheet, where they make one. */
void mbd_find_sheet(mbd_transfer *transfer, int end);

/* Completes a transfer whose pairs have only their ends. */
void mbd_plan_routes(mbd_transfer *transfer);

mbd_status mbd_transfer_run(const mbd_transfer *transfer, mbd_error *error);

#endif
