/* Which rows deserve RAM: ranking them by use, and predicting a cache's hit rate. */
#ifndef MEMBOUND_PLACEMENT_H
#define MEMBOUND_PLACEMENT_H

#include <membound/lookup.h>

MBD_BEGIN_DECLS

/* The lookups in one table, from a trace or from ids. */
typedef struct mbd_lookups {
    size_t size;
    const char *trace; /* a path; NULL to use `ids` */
    const char *table; /* a name in the trace; NULL when only one table fits */
    mbd_ids ids;
    bool has_padding; /* among `ids`, as in mbd_bag_options */
    int64_t padding_id;
    /* If not 0, the table has this many rows. Ids must be fewer, and a trace's other tables are
     * passed over. */
    int64_t rows;
    /* The most lookups that are made together. By default ids come one at a time, and a trace's
     * come a call at a time, up to 4096. */
    int64_t batch;
    mbd_progress progress; /* counts lookups; the total is 0 where it is not known */
} mbd_lookups;
#define MBD_LOOKUPS_INIT \
    { .size = sizeof(mbd_lookups) }

/* Everything that it points to is its own. */
typedef struct mbd_ranking {
    int64_t lookups;
    int64_t count; /* of distinct rows */
    int64_t *rows; /* the most used first, and of equals the lowest */
    int64_t *uses;
    /* What a trace says about the table: NULL and 0 for ids. */
    char *table;
    int64_t row_bytes;
    bool cut_short; /* the recording was never closed, and was read as far as it went */
} mbd_ranking;

/* Takes up to 64 bytes for each distinct row while it works, however long the trace. */
MBD_API mbd_status mbd_rank_rows(const mbd_lookups *lookups, mbd_ranking *ranking,
                                 mbd_error *error);

/* Accepts a ranking that is all zeros, as a failure leaves it. */
MBD_API void mbd_ranking_free(mbd_ranking *ranking);

/* Ranks the rows and gives them to mbd_table_preload. `lookups->rows` is taken from the table. */
MBD_API mbd_status mbd_table_preload_used(const mbd_table *table, const mbd_lookups *lookups,
                                          mbd_error *error);

/* Predicted hits in a cache of one size. As in mbd_disk_stats, a row that a batch misses is a miss
 * each time that it comes in that batch, though it is read only once. */
typedef struct mbd_hits {
    int64_t cache_rows;  /* a multiple of 8, as a hot tier's is */
    int64_t cache_bytes; /* with bookkeeping; 0 where the size of a row is not known */
    int64_t cold;        /* the hot tier, starting empty */
    int64_t preloaded;   /* the hot tier, after preloading */
    int64_t best_fixed;  /* the most used rows, chosen with hindsight and never changed */
} mbd_hits;

#define MBD_MAX_CURVE_POINTS 64

typedef struct mbd_curve_options {
    size_t size;
    /* The sizes to try, each rounded down. By default they double until every row fits. */
    const int64_t *sizes;
    size_t size_count;
    bool sizes_in_bytes; /* and not in rows */
    int64_t row_bytes;   /* with its scales; by default as the trace says */
    /* What to preload from. By default it is the lookups themselves, which flatters preloading. */
    const mbd_lookups *preload;
} mbd_curve_options;
#define MBD_CURVE_OPTIONS_INIT \
    { .size = sizeof(mbd_curve_options) }

typedef struct mbd_curve {
    mbd_ranking ranking; /* for the caller to free */
    int64_t row_bytes;   /* 0 where it is not known */
    size_t count;
    mbd_hits points[MBD_MAX_CURVE_POINTS]; /* the smallest cache first, and each size once */
} mbd_curve;

/* Replays the lookups through the hot tier's own policy, at each size. No table is read. A trace is
 * read twice, so it cannot be a pipe. */
MBD_API mbd_status mbd_predict_hits(const mbd_lookups *lookups, const mbd_curve_options *options,
                                    mbd_curve *curve, mbd_error *error);

MBD_END_DECLS
#endif
