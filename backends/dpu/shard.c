#include "shard.h"

#include "codec/codec.h"
#include "codec/codes.h"
#include "platform/work.h"

typedef struct packing {
    const dpu_plan *plan;
    dpu_stored_rows rows;
    uint8_t *shard;
} packing;

/* Casts some columns of a row, from a multiple of 8, to a format that holds them all. */
static void read_columns(const packing *job, int64_t row, int64_t first, int64_t count,
                         mbd_format format, uint8_t *out) {
    const mbd_format stored = job->rows.format;
    const uint8_t *values = job->rows.data + row * mbd_column_bytes(stored, job->plan->width);
    const int64_t lead = first % mbd_formats[stored].block_values;
    values += mbd_column_bytes(stored, first - lead);
    if (lead) { /* bytes from the middle of a block of planes */
        uint8_t with_lead[MBD_GROUP + DPU_LOAD_BYTES];
        (void)mbd_cast_row(stored, values, format, with_lead, lead + count);
        memcpy(out, with_lead + lead, (size_t)count);
    } else {
        (void)mbd_cast_row(stored, values, format, out, count);
    }
}

static mbd_format byte_format(const dpu_plan *plan) {
    return plan->weights.is_signed ? MBD_I8 : MBD_U8;
}

static mbd_status pack_rows(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const packing *job = context;
    const dpu_plan *plan = job->plan;
    const dpu_row_shape *shape = &plan->by_rows;
    const bool planes = plan->kernel == DPU_PLANES;
    const mbd_format format = !planes                   ? byte_format(plan)
                              : plan->weights.is_signed ? MBD_BITPLANE_I4
                                                        : MBD_BITPLANE_U4;
    const int64_t chunk_columns = shape->chunk_bytes * (planes ? 2 : 1);
    (void)error;
    for (int64_t row = first; row < end; row++) {
        const int64_t team = row / shape->rows / shape->groups;
        const int64_t groups = team == shape->teams - 1 ? shape->last_groups : shape->groups;
        for (int64_t chunk = 0; chunk * chunk_columns < plan->width; chunk++) {
            const int64_t group = team * shape->parts * shape->groups +
                                  chunk / shape->chunks * groups +
                                  row / shape->rows % shape->groups;
            const int64_t place =
                (group * shape->chunks + chunk % shape->chunks) * shape->rows + row % shape->rows;
            read_columns(job, row, chunk * chunk_columns,
                         mbd_min(chunk_columns, plan->width - chunk * chunk_columns), format,
                         job->shard + place * shape->chunk_bytes);
        }
    }
    return MBD_OK;
}

/* Columns are packed this many at a time, so that what is written stays in the cache. */
enum { STRIP = 256 };

/* Byte k of each column's pair of words, for rows `first` + k, or with 4 bits for two rows. */
static void read_levels(const packing *job, int64_t first_row, int64_t column, int64_t count,
                        uint8_t bytes[8][STRIP]) {
    const int bits = job->plan->weights.bits;
    const uint8_t zero = (uint8_t)mbd_zero_level(job->rows.format);
    memset(bytes, 0, 8 * sizeof *bytes);
    for (int r = 0; r < 64 / bits && first_row + r < job->rows.count; r++) {
        uint8_t values[STRIP];
        read_columns(job, first_row + r, column, count, byte_format(job->plan), values);
        uint8_t *to = bytes[bits == 8 ? r : r / 8 * 4 + r % 4];
        if (bits == 4 && r & 4)
            for (int64_t i = 0; i < count; i++)
                to[i] |= (uint8_t)((values[i] + zero) << 4);
        else
            for (int64_t i = 0; i < count; i++)
                to[i] = (uint8_t)(values[i] + zero);
    }
}

static mbd_status pack_strips(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const packing *job = context;
    const dpu_plan *plan = job->plan;
    const int64_t piece_bytes = dpu_piece_bytes(&plan->by_columns);
    const int64_t strips = mbd_divide_up(plan->width, STRIP), pair_rows = 64 / plan->weights.bits;
    (void)error;
    for (int64_t item = first; item < end; item++) {
        const int64_t tile = item / strips, column = item % strips * STRIP;
        const int64_t count = mbd_min(STRIP, plan->width - column);
        uint8_t *pieces = job->shard + (tile * plan->width + column) * piece_bytes;
        for (int64_t at = 0; at < piece_bytes; at += 8) {
            uint8_t bytes[8][STRIP];
            read_levels(job, (tile * piece_bytes + at) / 8 * pair_rows, column, count, bytes);
            /* In two steps, because compilers vectorise only a transpose whose rows touch. */
            uint8_t pairs[STRIP][8];
            for (int i = 0; i < STRIP; i++)
                for (int k = 0; k < 8; k++)
                    pairs[i][k] = bytes[k][i];
            for (int64_t i = 0; i < count; i++)
                memcpy(pieces + i * piece_bytes + at, pairs[i], sizeof *pairs);
        }
    }
    return MBD_OK;
}

void dpu_pack_shard(const dpu_plan *plan, dpu_stored_rows rows, uint8_t *shard) {
    packing job = {plan, rows, NULL};
    job.shard = shard;
    mbd_work work = {.run = pack_rows, .job = &job, .items = rows.count};
    if (plan->kernel == DPU_BY_COLUMNS) {
        work.run = pack_strips;
        work.items = plan->by_columns.tiles * mbd_divide_up(plan->width, STRIP);
    }
    work.item_cost = 8 * plan->matrix_bytes / work.items;
    (void)mbd_run_work(work, NULL);
}

void dpu_unpack_results(const dpu_plan *plan, const uint8_t *y, int64_t rows, uint32_t excess,
                        int32_t *out) {
    const bool in_teams = plan->kernel != DPU_BY_COLUMNS;
    const int64_t run = in_teams ? plan->by_rows.groups * plan->by_rows.rows : rows;
    for (int64_t first = 0; first < rows; first += run, y += mbd_round_up(4 * run, 8))
        for (int64_t i = 0; i < mbd_min(run, rows - first); i++)
            out[first + i] = (int32_t)(mbd_load_u32(y + 4 * i) - excess);
}
