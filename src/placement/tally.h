/* Counting how often each row comes. */
#ifndef MBD_PLACEMENT_TALLY_H
#define MBD_PLACEMENT_TALLY_H

#include <membound/status.h>

typedef struct mbd_row_uses {
    int64_t row;
    int64_t uses;
} mbd_row_uses;

/* All zero when empty. */
typedef struct mbd_tally {
    mbd_row_uses *entries; /* a hash table, in which a free entry has no uses */
    int64_t capacity;      /* a power of two */
    int64_t count;
} mbd_tally;

mbd_status mbd_tally_add(mbd_tally *tally, const int64_t *rows, int64_t count, mbd_error *error);

/* Moves the entries in use to the front, the most used first. The tally can then only be freed. */
void mbd_tally_sort(mbd_tally *tally);

void mbd_tally_free(mbd_tally *tally);

#endif
