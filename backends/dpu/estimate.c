#include "estimate.h"

#include <math.h>

enum { ROTATION = MBD_DPU_ROTATION };

static double read_cycles(double bytes) {
    return MBD_DPU_DMA_READ_CYCLES + bytes / MBD_DPU_DMA_BYTES_PER_CYCLE;
}

static double write_cycles(double bytes) {
    return MBD_DPU_DMA_WRITE_CYCLES + bytes / MBD_DPU_DMA_BYTES_PER_CYCLE;
}

/* For `threads` that each have `slots` instructions, and with them some stalls. */
static double pipeline_cycles(double threads, double slots, double stalls) {
    return fmax(ROTATION * slots, threads * (slots + stalls));
}

static double row_cycles(const dpu_plan *plan, int x_bits, bool stalls) {
    const dpu_row_shape *shape = &plan->by_rows;
    const bool planes = plan->kernel == DPU_PLANES;
    const double growth = planes ? x_bits / 4.0 : 1, rows = shape->rows;
    const double chunks = (double)shape->chunks, groups = (double)shape->groups;
    const double steps = chunks * shape->chunk_bytes / (planes ? 16 : 8);
    const double step_slots = planes ? growth * (2 + 50 * rows) : 3 + 19 * rows;
    const double group_slots =
        1.008 * steps * step_slots + (chunks > 1) * 7 * chunks + 2 * rows + 6;
    const double group_stalls = stalls * steps * rows * (planes ? 16 * growth : 6);

    const double x_read = read_cycles(growth * shape->chunk_bytes);
    const double load = read_cycles(shape->groups_per_load * rows * shape->chunk_bytes);
    const double loads = chunks * ceil(groups / shape->groups_per_load);
    const double own_dma = loads * load + (chunks > 1 ? loads : 1) * x_read +
                           ceil(4 * groups * rows / DPU_SUMS_BYTES) * write_cycles(0) +
                           2 * groups * rows;

    /* The last team may finish early, and leave the pipeline less full. */
    const double threads = shape->teams * shape->parts, last = (double)shape->last_groups;
    const double busy =
        last * pipeline_cycles(threads, group_slots, group_stalls) +
        (groups - last) * pipeline_cycles(threads - shape->parts, group_slots, group_stalls);
    /* Tasklets start one after another, as the DMA engine serves their first reads. */
    const double start = threads * x_read, alone = ROTATION * groups * group_slots;
    const double by_pipeline = start + (fmin(threads, ROTATION) + 1) / 2 * load + busy;
    const double by_latency = start + (threads - 1) * load + alone + own_dma - x_read;
    const double by_dma = (threads - shape->parts * (1 - last / groups)) * own_dma + alone / loads;
    const double adding_parts = log2(shape->parts) * ROTATION * (6 * groups * rows + 10);
    return fmax(by_pipeline, fmax(by_latency, by_dma)) + adding_parts;
}

static double distinct_values(const dpu_plan *plan, int x_bits) {
    return fmin((double)plan->width, (1 << x_bits) - 1);
}

static double column_steps(const dpu_plan *plan, int x_bits) {
    const double width = (double)plan->width;
    return fmin(width, ceil(width / dpu_step_columns(plan->weights)) +
                           distinct_values(plan, x_bits) + width / 256);
}

static double column_cycles(const dpu_plan *plan, int x_bits, bool stalls) {
    const dpu_column_shape *shape = &plan->by_columns;
    const bool nibbles = plan->weights.bits == 4;
    const double width = (double)plan->width, pairs = shape->pairs, workers = shape->workers;
    const double threads = workers + 1, batches = ceil(width / DPU_BATCH);
    const double steps = column_steps(plan, x_bits);
    const double scalings = distinct_values(plan, x_bits) + (nibbles ? steps : width) / 256;

    const double bookkeeping = steps * (10 + nibbles * 28 * pairs) + 12 * batches;
    const double adding = pipeline_cycles(workers + 0.5, 7 * pairs * width + 1.2 * bookkeeping,
                                          stalls * (2 * pairs * width + 0.3 * bookkeeping));
    const double turn = fmax(ROTATION, threads) * (stalls ? 1.3 : 1);
    const double gathering = width * (read_cycles(dpu_piece_bytes(shape)) + 3 * turn) +
                             batches * (read_cycles(DPU_RECORD_BYTES) + (workers + 10) * turn);
    /* Rare values may all come together, so scaling is not counted on to overlap gathering. Rule H1
     * issues about one in five of its instructions twice. */
    const double scale_slots = scalings * pairs * (nibbles ? 100 : 50);
    const double scaling = pipeline_cycles(threads, 1.2 * scale_slots, stalls * 0.4 * scale_slots);
    const double y_bytes = 256 * pairs / plan->weights.bits;
    const double writing = workers * write_cycles(y_bytes) + turn * (y_bytes / 4 + 20);
    return (double)shape->tiles * (fmax(adding, gathering) + scaling + writing) +
           fmin(adding, gathering) / batches + 30 * turn;
}

double dpu_estimate_cycles(const dpu_plan *plan, int x_bits, bool stalls) {
    return plan->kernel == DPU_BY_COLUMNS ? column_cycles(plan, x_bits, stalls)
                                          : row_cycles(plan, x_bits, stalls);
}

/* Long runs by rows are counted almost exactly. What is in doubt is how tasklets start and end. */
double dpu_estimate_doubt(const dpu_plan *plan, double cycles) {
    return plan->kernel == DPU_BY_COLUMNS ? 0.1 * cycles : fmin(0.1 * cycles, 0.01 * cycles + 5000);
}

double dpu_estimate_transfer_cycles(const dpu_plan *plan, int x_bits) {
    const double width = (double)plan->width;
    const double x_bytes =
        plan->kernel == DPU_BY_COLUMNS
            ? 4 * (width + column_steps(plan, x_bits)) + 14 * width / DPU_BATCH
            : (double)plan->x_room * (plan->kernel == DPU_PLANES ? x_bits : 8) / 8;
    return mbd_dpu_chip_describe(MBD_DPU_V1B)->hertz *
           (mbd_dpu_transfer_seconds(MBD_DPU_BROADCAST, plan->dpus, (int64_t)x_bytes) +
            mbd_dpu_transfer_seconds(MBD_DPU_FROM_DPUS, plan->dpus, plan->y_bytes));
}
