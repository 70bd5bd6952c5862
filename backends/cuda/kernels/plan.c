#include "plan.h"

#include "shapes.h"

typedef enum kernel {
#define KERNEL(name, ...) KERNEL_##name,
    MBD_CUDA_KERNELS
#undef KERNEL
        KERNELS
} kernel;

/* Enough of a grid's warps in each multiprocessor to keep its share of memory's latency covered. */
enum { BUSY_WARPS = 32 };

_Static_assert(sizeof((mbd_cuda_launch *)NULL)->arguments <= 4096,
               "before CUDA 12.1, a kernel's parameters hold 4 KiB");

int mbd_cuda_kernel_count(void) {
    return KERNELS;
}

const char *mbd_cuda_kernel_name(int index) {
    static const char *const names[] = {
#define KERNEL(name, ...) "mbd_" #name,
        MBD_CUDA_KERNELS
#undef KERNEL
    };
    return names[index];
}

int32_t mbd_cuda_hot_bits(int64_t count) {
    /* At most half full, so that most misses end at the first or second entry. */
    return count > 0 ? 64 - __builtin_clzll(2 * (uint64_t)count - 1) : 1;
}

void mbd_cuda_index_hot_rows(const int64_t *rows, int64_t count, mbd_cuda_hot_entry *entries) {
    const int32_t bits = mbd_cuda_hot_bits(count);
    const uint64_t size = UINT64_C(1) << bits;
    memset(entries, 0xff, size * sizeof *entries);
    for (int64_t slot = 0; slot < count; slot++) {
        uint64_t at = MBD_CUDA_HOT_HOME(rows[slot], bits);
        while (entries[at].row >= 0)
            at = (at + 1) % size;
        entries[at] = (mbd_cuda_hot_entry){rows[slot], slot};
    }
}

typedef struct planner {
    const mbd_cuda_gpu *gpu;
    mbd_cuda_plan *plan;
    const void *call; /* as it is when each launch is added */
    size_t call_bytes;
} planner;

static planner begin(const mbd_cuda_gpu *gpu, mbd_cuda_plan *plan, const void *call, size_t bytes) {
    plan->count = 0;
    plan->scratch_bytes = 0;
    return (planner){gpu, plan, call, bytes};
}

static void add_blocks(planner to, kernel which, int64_t blocks, int64_t threads,
                       int64_t shared_bytes) {
    if (blocks == 0)
        return;
    mbd_cuda_launch *launch = &to.plan->launches[to.plan->count++];
    launch->kernel = (int)which;
    launch->blocks = (uint32_t)mbd_min(blocks, to.gpu->most_blocks);
    launch->threads = (uint32_t)threads;
    launch->shared_bytes = (uint32_t)shared_bytes;
    memcpy(&launch->arguments, to.call, to.call_bytes);
}

/* For a kernel whose warps work alone. Small blocks leave fewer registers idle, and spread little
 * work over more multiprocessors. */
static void add_threads(planner to, kernel which, int64_t threads) {
    const int64_t block = threads < 4 * WARP * to.gpu->multiprocessors ? 2 * WARP : 4 * WARP;
    add_blocks(to, which, mbd_divide_up(threads, block), block, 0);
}

static void *take_scratch(planner to, void *scratch, int64_t bytes) {
    const int64_t offset = to.plan->scratch_bytes;
    to.plan->scratch_bytes += mbd_round_up(bytes, 16);
    return scratch ? (uint8_t *)scratch + offset : NULL;
}

static void plan_scales(mbd_cuda_table *table) {
    const int64_t extents[2] = {table->rows, table->width};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t block = table->scale_block[axis];
        table->scale_shift[axis] = !has_scales(table) || block >= extents[axis] ? 62
                                   : block & (block - 1)                        ? -1
                                                         : __builtin_ctzll((uint64_t)block);
    }
}

static bool is_aligned(const void *at, uintptr_t bytes) {
    return (uintptr_t)at % bytes == 0;
}

/* Whether fetch_scale reads the table's scales, one of which must serve 2^shift columns. */
static bool has_simple_scales(const mbd_cuda_table *table, int shift) {
    const mbd_format format = table->scales.format;
    return (format == MBD_F32 || format == MBD_F16 || format == MBD_BF16 || format == MBD_E8M0) &&
           table->scales.alignment >= mbd_value_bytes(format) && table->scale_shift[1] >= shift;
}

/* What tuned_reader needs. */
static bool suits_reader(const mbd_cuda_table *table, mbd_format format, int columns) {
    const int64_t unit = mbd_has_group_scales(format) ? 2 : mbd_column_bytes(format, columns);
    return table->values.format == format && table->width > 0 && table->width % columns == 0 &&
           table->values.alignment >= unit &&
           (!has_scales(table) || (TAKES_SCALES(format) && has_simple_scales(table, 3)));
}

typedef struct choice {
    kernel kernel;
    int columns;
} choice;

typedef enum operation { GATHER, BAG, GATED_MEAN, GEMV, TRANSPOSED } operation;

/* `aligned` says whether the call's arrays of floats allow 16-byte accesses. */
static choice choose(operation what, const mbd_cuda_table *table, bool aligned) {
#define X(format, name, columns)                                               \
    if (what == TRANSPOSED && aligned && suits_reader(table, format, columns)) \
        return (choice){KERNEL_transposed_##name, columns};
    MBD_CUDA_TRANSPOSED_FORMATS(X)
#undef X
#define X(format, name, gathered, columns)                                       \
    if (what != TRANSPOSED && aligned &&                                         \
        suits_reader(table, format, (int[]){columns, gathered}[what == GATHER])) \
        return (choice[]){{KERNEL_gather_##name, gathered},                      \
                          {KERNEL_bag_##name, columns},                          \
                          {KERNEL_gated_mean_##name, columns},                   \
                          {KERNEL_gemv_##name, columns}}[what];
    MBD_CUDA_TUNED_FORMATS(X)
#undef X
    static const kernel any[] = {KERNEL_gather_any, KERNEL_bag_any, KERNEL_gated_mean_any,
                                 KERNEL_gemv_any, KERNEL_transposed_any};
    return (choice){any[what], ANY_COLUMNS};
}

static int32_t team_for(int64_t width, int columns) {
    int32_t team = ROWS_IN_FLIGHT;
    while (team < WARP && team * columns < width)
        team *= 2;
    return team;
}

static bool only_copies(const mbd_cuda_gather *call) {
    return call->out_format == call->table.values.format && !has_scales(&call->table) &&
           call->table.width > 0;
}

static int64_t row_bytes(const mbd_cuda_table *table) {
    return mbd_column_bytes(table->values.format, table->width);
}

bool mbd_cuda_can_stage(const mbd_cuda_gpu *gpu, const mbd_cuda_gather *call) {
    const mbd_cuda_table *table = &call->table;
    return only_copies(call) && table->values.piece_count == 1 &&
           table->rows <= gpu->shared_bytes / row_bytes(table);
}

/* Describes a copy as one of the widest units that its addresses allow. Those of 16 bytes are four
 * f32. */
static void copy_in_units(mbd_cuda_gather *call, bool staged) {
    const int64_t bytes = row_bytes(&call->table);
    const int64_t short_row = 16 * ROWS_IN_FLIGHT / 2; /* under this, most of a team would idle */
    const int64_t unit =
        mbd_min(mbd_min(mbd_cuda_alignment(call->out, bytes), call->table.values.alignment),
                staged || bytes < short_row ? 8 : 16);
    call->out_format = unit == 16  ? MBD_F32
                       : unit == 8 ? MBD_U64
                       : unit == 4 ? MBD_U32
                       : unit == 2 ? MBD_U16
                                   : MBD_U8;
    call->table.values.format = call->out_format;
    call->table.width = bytes / mbd_value_bytes(call->out_format);
}

void mbd_cuda_plan_gather(const mbd_cuda_gpu *gpu, const mbd_cuda_gather *given,
                          mbd_cuda_plan *plan) {
    mbd_cuda_gather call = *given;
    const planner to = begin(gpu, plan, &call, sizeof call);
    const mbd_cuda_table *table = &call.table;
    const int64_t count = call.ids.count;
    const bool copies = only_copies(&call), staged = call.staged && mbd_cuda_can_stage(gpu, &call);
    plan_scales(&call.table);
    if (copies)
        copy_in_units(&call, staged);
    const choice chosen =
        choose(GATHER, table, call.out_format == MBD_F32 && is_aligned(call.out, 16));
    if (staged) {
        add_blocks(to, KERNEL_gather_staged,
                   mbd_min(mbd_divide_up(count * table->width, WIDEST_BLOCK), gpu->multiprocessors),
                   WIDEST_BLOCK, table->rows * row_bytes(table));
    } else if (chosen.kernel != KERNEL_gather_any) {
        call.team = team_for(table->width, chosen.columns);
        add_threads(to, chosen.kernel,
                    mbd_divide_up(count, ROWS_IN_FLIGHT) * call.team *
                        tiles_of(table->width, call.team * chosen.columns));
    } else if (copies || (mbd_is_wide(table->values.format) && table->width > 0)) {
        add_threads(to, copies ? KERNEL_gather_units : KERNEL_gather_cast, count * table->width);
    } else {
        add_threads(to, KERNEL_gather_any, count * tiles_of(table->width, ANY_COLUMNS));
    }
}

void mbd_cuda_plan_bag(const mbd_cuda_gpu *gpu, const mbd_cuda_bag *given, mbd_cuda_plan *plan) {
    mbd_cuda_bag call = *given;
    const planner to = begin(gpu, plan, &call, sizeof call);
    const int64_t width = call.table.width;
    plan_scales(&call.table);
    if (call.bags == 0) {
        add_threads(to, KERNEL_bag_wide,
                    call.offsets.format != MBD_FORMAT_AUTO && call.offsets.count > 0);
        return;
    }
    call.bag_size = call.ids.count / call.bags;
    if (call.out_format != MBD_F32 || width == 0) {
        add_threads(to, KERNEL_bag_wide, call.bags * tiles_of(width, 1));
        return;
    }
    const choice chosen = choose(BAG, &call.table, is_aligned(call.out, 16));
    call.team = team_for(width, chosen.columns);
    add_threads(to, chosen.kernel,
                call.bags * call.team * tiles_of(width, call.team * chosen.columns));
}

/* The runs of columns that a lane takes. A small batch wants every load at once, and so one. A
 * batch that fills the GPU anyway gains more from fewer warps to a position, and no barrier. */
static int chunks_for(const mbd_cuda_gpu *gpu, const mbd_cuda_gated_mean *call, int64_t runs) {
    const bool crowded = call->batch * runs > BUSY_WARPS * gpu->multiprocessors;
    if (call->head_loads == MBD_CUDA_HEADS_INDEPENDENT ||
        (call->head_loads == MBD_CUDA_HEADS_AUTO &&
         (runs == 1 || (!crowded && runs <= WIDE_BLOCK / WARP))))
        return 1;
    return runs <= 2 ? 2 : 4;
}

void mbd_cuda_plan_gated_mean(const mbd_cuda_gpu *gpu, const mbd_cuda_gated_mean *given,
                              mbd_cuda_plan *plan) {
    mbd_cuda_gated_mean call = *given;
    const planner to = begin(gpu, plan, &call, sizeof call);
    plan_scales(&call.table);
    if (call.table.width == 0)
        add_threads(to, KERNEL_gated_mean_check, call.ids.count);
    if (call.batch == 0 || call.table.width == 0)
        return;
    call.heads = call.ids.count / call.batch;
    choice chosen = choose(GATED_MEAN, &call.table,
                           is_aligned(call.hidden, 16) && is_aligned(call.gate, 16) &&
                               is_aligned(call.out, 16));
    const int64_t runs = tiles_of(call.table.width, WARP * chosen.columns);
    const int chunks = chosen.kernel == KERNEL_gated_mean_f32 ? chunks_for(gpu, &call, runs) : 1;
    if (chunks > 1)
        chosen.kernel = chunks == 2 ? KERNEL_gated_mean_2_chunks : KERNEL_gated_mean_4_chunks;
    call.column_warps = (int32_t)mbd_min(
        call.column_warps > 0 ? call.column_warps : mbd_divide_up(runs, chunks), WIDE_BLOCK / WARP);
    /* Positions share a block only once every multiprocessor has one. */
    const int64_t positions =
        mbd_max(1, mbd_min(call.batch / gpu->multiprocessors, 4 / call.column_warps));
    add_blocks(to, chosen.kernel, mbd_divide_up(call.batch, positions),
               positions * call.column_warps * WARP,
               call.column_warps > 1 ? 2 * sizeof(float) * WIDE_BLOCK / WARP : 0);
}

static bool suits_tensor_cores(const mbd_cuda_gemv *call) {
    const mbd_cuda_table *table = &call->table;
    /* Their vectors are signed bytes. */
    const bool bytes =
        call->rounds || (call->small_integers != MBD_FORMAT_AUTO && call->small_integers != MBD_U8);
    return bytes && !call->transpose && family_of(table->values.format) != MBD_FORMAT_AUTO &&
           table->width > 0 && table->width <= INT32_MAX && table->values.piece_count == 1 &&
           table->values.alignment >= 4 &&
           (!has_scales(table) || (has_simple_scales(table, 5) && table->scales.piece_count == 1 &&
                                   table->scale_shift[0] >= 0));
}

/* One block fills a multiprocessor, so this takes the split whose busiest one has the fewest chunks
 * to wait for. Each round of blocks also has to fill its pipeline. */
static int64_t slices_for_codes(const mbd_cuda_gpu *gpu, int64_t tiles, int64_t chunks,
                                int64_t warps) {
    int64_t best = 1, least = INT64_MAX;
    for (int64_t slices = 1; slices <= warps; slices *= 2) {
        const int64_t rounds =
            mbd_divide_up(mbd_divide_up(tiles, warps / slices), gpu->multiprocessors);
        const int64_t cost = rounds * (mbd_divide_up(chunks, slices) + 1);
        best = cost < least ? slices : best;
        least = mbd_min(cost, least);
    }
    return best;
}

static void plan_codes(planner to, mbd_cuda_gemv *call, void *scratch) {
    const mbd_format family = family_of(call->table.values.format);
    const bool two_batches = call->x.count > TILE_VECTORS;
    kernel chosen = KERNELS;
#define X(format, name)     \
    if (family == (format)) \
        chosen = two_batches ? KERNEL_codes_16_##name : KERNEL_codes_8_##name;
    MBD_CUDA_CODE_FAMILIES(X)
#undef X
    const int64_t warp_bytes =
        CHUNK_STAGES(FAMILY_BITS(family)) * TILE_ROWS * CHUNK_PITCH(FAMILY_BITS(family));
    int64_t warps = WIDE_BLOCK / WARP;
    while (warps > 1 && warps * warp_bytes > to.gpu->shared_bytes)
        warps /= 2;
    int64_t shared_bytes = warps * warp_bytes;

    const int64_t groups = prepared_groups(call) * prepared_vectors(call);
    if (call->rounds && call->x.count == 1 && call->x.format == MBD_F32 &&
        shared_bytes + groups * PREPARED_GROUP_BYTES <= to.gpu->shared_bytes) {
        shared_bytes += groups * PREPARED_GROUP_BYTES;
    } else {
        call->prepared = take_scratch(to, scratch, groups * PREPARED_GROUP_BYTES);
        add_threads(to, KERNEL_prepare_codes, 4 * groups);
    }
    const int64_t vector_tiles = mbd_divide_up(call->x.count, 2 * TILE_VECTORS);
    const int64_t tiles = mbd_divide_up(call->table.rows, TILE_ROWS);
    call->slices =
        slices_for_codes(to.gpu, tiles * vector_tiles, prepared_groups(call) / CHUNK_GROUPS, warps);
    const int64_t items = mbd_divide_up(tiles, warps / call->slices) * vector_tiles;
    add_blocks(to, chosen, mbd_min(items, to.gpu->multiprocessors), warps * WARP, shared_bytes);
}

static void plan_floats(planner to, mbd_cuda_gemv *call, void *scratch) {
    const mbd_cuda_table *table = &call->table;
    if (call->rounds || call->x.format != MBD_F32 || call->small_integers != MBD_FORMAT_AUTO ||
        !is_aligned(call->x.data, 16)) {
        call->prepared =
            take_scratch(to, scratch, call->x.count * call->x.length * (int64_t)sizeof(float));
        add_threads(to, KERNEL_prepare_floats,
                    call->x.count * mbd_round_up(call->x.length, MBD_GROUP));
    }
    const choice chosen = choose(call->transpose ? TRANSPOSED : GEMV, table, true);
    const int64_t runs = tiles_of(table->width, WARP * chosen.columns);
    const int64_t batches = mbd_divide_up(call->x.count, FLOAT_VECTORS);
    const int64_t wanted = BUSY_WARPS * to.gpu->multiprocessors;
    if (call->transpose) {
        /* The total is one thread's loop over the slices, so they must stay few. */
        const int64_t most_slices = 256;
        call->slices = mbd_min(mbd_min(mbd_divide_up(wanted, runs * batches), most_slices),
                               mbd_divide_up(table->rows, WARP));
        call->partial = take_scratch(
            to, scratch, call->slices * call->x.count * table->width * (int64_t)sizeof(float));
        add_threads(to, chosen.kernel, call->slices * runs * batches * WARP);
        add_threads(to, KERNEL_transposed_total, call->x.count * table->width);
        return;
    }
    const int64_t warps = BLOCK / WARP;
    const int64_t items =
        mbd_divide_up(table->rows, chosen.kernel == KERNEL_gemv_any ? 1 : FLOAT_ROWS) * batches;
    call->slices = 1;
    while (call->slices < warps && 2 * call->slices <= runs && items * call->slices < 2 * wanted)
        call->slices *= 2;
    add_blocks(to, chosen.kernel, mbd_divide_up(items, warps / call->slices), BLOCK,
               warps * FLOAT_ROWS * FLOAT_VECTORS * (int64_t)sizeof(float));
}

void mbd_cuda_plan_gemv(const mbd_cuda_gpu *gpu, const mbd_cuda_gemv *given, void *scratch,
                        mbd_cuda_plan *plan) {
    mbd_cuda_gemv call = *given;
    const planner to = begin(gpu, plan, &call, sizeof call);
    const int64_t results = call.transpose ? call.table.width : call.table.rows;
    plan_scales(&call.table);
    call.out_stride = call.out_stride ? call.out_stride : results;
    call.prepared = NULL;
    if (call.x.count == 0 || results == 0)
        return;
    if (suits_tensor_cores(&call))
        plan_codes(to, &call, scratch);
    else if (call.out_format == MBD_F32)
        plan_floats(to, &call, scratch);
    else
        add_threads(to, KERNEL_gemv_wide, call.x.count * results * WARP);
}

void mbd_cuda_plan_hash(const mbd_cuda_gpu *gpu, const mbd_cuda_hash *call, mbd_cuda_plan *plan) {
    const int64_t per_token = call->rows ? (call->order - 1) * call->heads : 1;
    const int64_t per_sequence = call->next_history ? call->next_length : 1;
    add_threads(begin(gpu, plan, call, sizeof *call), KERNEL_hash,
                mbd_max(call->tokens.ids.count * per_token, call->tokens.sequences * per_sequence));
}

void mbd_cuda_plan_engram(const mbd_cuda_gpu *gpu, const mbd_cuda_engram *given, void *scratch,
                          mbd_cuda_plan *plan) {
    mbd_cuda_engram call = *given;
    const planner to = begin(gpu, plan, &call, sizeof call);
    const int64_t positions = call.tokens.ids.count, channels = call.streams * call.width;
    if (call.weights.taps)
        call.inputs = take_scratch(to, scratch, positions * channels * (int64_t)sizeof(float));
    const int64_t threads = mbd_min(mbd_round_up(mbd_max(call.width, 1), WARP), WIDEST_BLOCK);
    add_blocks(to, KERNEL_engram_gate, positions * call.streams, threads,
               threads / WARP * 4 * (int64_t)sizeof(float));
    if (call.weights.taps)
        add_threads(to, KERNEL_engram_convolve,
                    channels * mbd_max(positions, call.next_past
                                                      ? call.tokens.sequences * call.next_rows
                                                      : 0));
}
