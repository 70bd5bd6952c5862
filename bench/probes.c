#include "probes.h"

#include "kernels/variants.h"
#include "platform/threads.h"

enum { LINE = 64, HALF_LINE = 32, STREAM_AHEAD = 1024 };

typedef uint64_t half_line __attribute__((vector_size(HALF_LINE), aligned(1), may_alias));

typedef struct probe {
    const uint8_t *data;
    int64_t bytes; /* of the stream, or of a row */
    const int64_t *ids;
    int64_t count;
    int method;
    int threads;
} probe;

MBD_INLINE void touch(half_line sums[2], const uint8_t *line) {
    sums[0] ^= *(const half_line *)line;
    sums[1] ^= *(const half_line *)(line + HALF_LINE);
}

/* Makes the compiler carry out the loads. */
MBD_INLINE void keep(const half_line sums[2]) {
    const half_line both = sums[0] ^ sums[1];
    volatile uint64_t kept = both[0] ^ both[1] ^ both[2] ^ both[3];
    (void)kept;
}

MBD_INLINE void read_streams(int streams, bool prefetch, const uint8_t *data, int64_t bytes) {
    const int64_t length = bytes / streams / LINE * LINE;
    half_line sums[2] = {{0}, {0}};
    for (int64_t at = 0; at < length; at += LINE) {
        MBD_UNROLL
        for (int stream = 0; stream < streams; stream++) {
            if (prefetch)
                __builtin_prefetch(data + stream * length + at + STREAM_AHEAD);
            touch(sums, data + stream * length + at);
        }
    }
    keep(sums);
}

MBD_INLINE void read_streams_by(int streams, int method, const uint8_t *data, int64_t bytes) {
    if (method % 2)
        read_streams(streams, true, data, bytes);
    else
        read_streams(streams, false, data, bytes);
}

WIDEST_VECTORS static void read_stream_part(void *context, int index) {
    const probe *job = context;
    const int64_t first = mbd_share_start(job->bytes / LINE, index, job->threads) * LINE;
    const int64_t bytes =
        mbd_share_start(job->bytes / LINE, index + 1, job->threads) * LINE - first;
    if (job->method / 2 == 0)
        read_streams_by(1, job->method, job->data + first, bytes);
    else if (job->method / 2 == 1)
        read_streams_by(2, job->method, job->data + first, bytes);
    else if (job->method / 2 == 2)
        read_streams_by(4, job->method, job->data + first, bytes);
    else
        read_streams_by(8, job->method, job->data + first, bytes);
}

void read_stream(const uint8_t *data, int64_t bytes, int method, int threads) {
    mbd_parallel_for(threads, read_stream_part, &(probe){data, bytes, NULL, 0, method, threads});
}

/* Reads `together` rows a line at a time, and prefetches the first `prefetched` bytes of the rows
 * that are `ahead` of them. A row's last bytes are read by a load that ends where the row does. */
MBD_INLINE void read_in_lockstep(int together, const probe *job, int64_t first, int64_t end,
                                 int ahead, int64_t prefetched) {
    const uint8_t *table = job->data;
    const int64_t bytes = job->bytes;
    half_line sums[2] = {{0}, {0}};
    for (const int64_t *ids = job->ids + first; ids < job->ids + end; ids += together) {
        const uint8_t *rows[16];
        const uint8_t *later[16];
        MBD_UNROLL
        for (int r = 0; r < together; r++) {
            rows[r] = table + ids[r] * bytes;
            later[r] = table + ids[r + ahead] * bytes;
        }
        int64_t at = 0;
        for (; at + LINE <= bytes; at += LINE) {
            MBD_UNROLL
            for (int r = 0; r < together; r++) {
                if (at < prefetched)
                    __builtin_prefetch(later[r] + at);
                touch(sums, rows[r] + at);
            }
        }
        for (int r = 0; at < bytes && r < together; r++) {
            if (at < prefetched) {
                __builtin_prefetch(later[r] + at);
                __builtin_prefetch(later[r] + bytes - 1);
            }
            sums[0] ^= *(const half_line *)(rows[r] + mbd_min(at, bytes - HALF_LINE));
            sums[1] ^= *(const half_line *)(rows[r] + bytes - HALF_LINE);
        }
    }
    keep(sums);
}

/* For rows shorter than a load. */
static void read_short_rows(const probe *job, int64_t first, int64_t end, int ahead) {
    uint8_t sum = 0;
    for (int64_t i = first; i < end; i++) {
        __builtin_prefetch(job->data + job->ids[i + ahead] * job->bytes);
        sum ^= job->data[job->ids[i] * job->bytes] ^ job->data[(job->ids[i] + 1) * job->bytes - 1];
    }
    volatile uint8_t kept = sum;
    (void)kept;
}

WIDEST_VECTORS static void read_rows_part(void *context, int index) {
    static const struct {
        int ahead;
        int64_t bytes;
    } prefetches[] = {{0, 0},         {8, 2 * LINE},   {16, 2 * LINE},
                      {8, INT64_MAX}, {16, INT64_MAX}, {32, INT64_MAX}};
    _Static_assert(ROW_METHODS == 4 * MBD_COUNT(prefetches),
                   "four lockstep sizes for each prefetch");
    const probe *job = context;
    const int64_t first = mbd_share_start(job->count, index, job->threads);
    const int64_t end = mbd_share_start(job->count, index + 1, job->threads);
    const int ahead = prefetches[job->method / 4].ahead;
    const int64_t bytes = prefetches[job->method / 4].bytes;
    if (job->bytes < HALF_LINE)
        read_short_rows(job, first, end, ahead * (1 + job->method % 2));
    else if (job->method % 4 == 0)
        read_in_lockstep(1, job, first, end, ahead, bytes);
    else if (job->method % 4 == 1)
        read_in_lockstep(4, job, first, end, ahead, bytes);
    else if (job->method % 4 == 2)
        read_in_lockstep(8, job, first, end, ahead, bytes);
    else
        read_in_lockstep(16, job, first, end, ahead, bytes);
}

void read_rows(const uint8_t *table, int64_t row_bytes, const int64_t *ids, int64_t count,
               int method, int threads) {
    mbd_parallel_for(threads, read_rows_part,
                     &(probe){table, row_bytes, ids, count, method, threads});
}
