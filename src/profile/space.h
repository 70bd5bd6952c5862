/* One process's address space, as named occupants that become the regions of a trace. */
#ifndef MBD_PROFILE_SPACE_H
#define MBD_PROFILE_SPACE_H

#include "profile/binary.h"
#include "profile/spans.h"

/* What all the processes of a trace share. */
typedef struct mbd_ledger {
    const mbd_sink *sink;
    bool live;
    uint32_t regions; /* numbers given so far */
    uint64_t occupants;
    mbd_binaries binaries;
    mbd_dictionary lent; /* pointers to the living occupants that copies stand for, by number */
} mbd_ledger;

/* A mapping, or a variable or an allocation inside one. It lasts while it has any span. */
typedef struct mbd_occupant {
    mbd_region region;
    uint32_t number;     /* 0 until it has been stated */
    bool changed;        /* since then */
    bool inherited;      /* from the parent process, where it is counted already */
    uint32_t borrowed;   /* the number of the occupant whose pages it still shares, or 0 */
    bool pooled;         /* made of small mappings, and open to more */
    uint64_t serial;     /* a forked copy keeps it */
    uint64_t bytes;      /* in its spans */
    uint64_t most_bytes; /* that they have had */
    uint64_t mapped;     /* when a mapping last covered part of it */
    uint64_t site;       /* of an allocation: the key by which it may come back to life */
    uint64_t sampled;    /* the time of its last sample */
    uint64_t measured;   /* when its resident size was last seen, if that was still growing */
    mbd_binary *binary;  /* of a file with code in it, or NULL */
    bool has_image;
    mbd_image image;
    struct mbd_occupant *copy; /* during a fork */
    char name[];
} mbd_occupant;

/* Start with the ledger, the process and the witness set, and the rest zero. */
typedef struct mbd_space {
    mbd_ledger *ledger;
    uint32_t process;
    uint32_t witness;  /* a thread of it, through which to look at its memory */
    uint64_t surveyed; /* when all of its mappings were last seen; 0 unless it is live */
    mbd_spans mappings;
    mbd_spans inner;     /* variables and allocations */
    mbd_dictionary dead; /* allocations that were stated, by their sites */
} mbd_space;

/* The kernel reports a mapping merged with its neighbours, and again when its protection changes.
 * So only the part that was not known becomes a new occupant. */
mbd_status mbd_space_map(mbd_space *space, const mbd_map_event *event, mbd_error *error);

/* Notes that what was there has gone by `time`. Occupants that were mapped since are left alone. */
mbd_status mbd_space_unmap(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                           mbd_error *error);

mbd_status mbd_space_allocate(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                              const char *name, mbd_error *error);

/* With `end` at `start`, it frees the allocation that starts there. */
mbd_status mbd_space_free(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                          mbd_error *error);

/* The occupant whose region holds this one's pages: itself, or the one that it was forked from. */
mbd_occupant *mbd_space_holder(const mbd_space *space, mbd_occupant *occupant);

/* Sets the sample's region, and states it if need be. `*mapped` says whether its address is. */
mbd_status mbd_space_attribute(mbd_space *space, mbd_sample *sample, bool *mapped,
                               mbd_error *error);

/* Speeds that up, by searching for several samples at once. It may leave a guess in each `region`.
 */
void mbd_space_foresee(const mbd_space *space, mbd_sample *samples, size_t count);

/* States occupants that have changed, and large ones that no sample has fallen in. */
mbd_status mbd_space_flush(mbd_space *space, mbd_error *error);

/* `child` is empty. Its samples in a large occupant go to the parent's region until it is seen to
 * have pages of its own there: otherwise data that workers use would look cold in their parent. */
mbd_status mbd_space_fork(mbd_space *parent, mbd_space *child, uint64_t time, mbd_error *error);

/* Ends every occupant's life at `time`, and leaves the space empty. */
mbd_status mbd_space_end(mbd_space *space, uint64_t time, mbd_error *error);

/* Frees it, and states nothing. */
void mbd_space_discard(mbd_space *space);

#endif
