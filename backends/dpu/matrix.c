#include "matrix.h"

#include "codec/codec.h"
#include "platform/clock.h"
#include "platform/work.h"
#include "shard.h"
#include "vector.h"

static double seconds_since(uint64_t start) {
    return (double)(mbd_now() - start) * 1e-9;
}

static int64_t rows_on(const dpu_matrix *matrix, int dpu) {
    return mbd_min(matrix->plan.rows, matrix->rows - dpu * matrix->plan.rows);
}

/* Waits for the work that has been queued, and returns the first failure. */
static mbd_status finish(dpu_matrix *matrix, mbd_status queued, mbd_error *error) {
    const mbd_status waited = matrix->machine->wait(matrix->set, queued == MBD_OK ? error : NULL);
    const mbd_status status = queued != MBD_OK ? queued : waited;
    /* Unless it was being waited for just then, the SDK keeps a rank's failure until it is freed.
     */
    matrix->has_failed = status != MBD_OK && !matrix->machine->is_model;
    return status;
}

static mbd_status load_program(dpu_matrix *matrix, mbd_codes x, mbd_error *error) {
    mbd_dpu_program **program = &matrix->programs[x.bits == 8][x.is_signed];
    if (!*program)
        MBD_TRY(dpu_assemble_plan(&matrix->plan, x, matrix->set->chip, program, error));
    if (matrix->loaded == *program)
        return MBD_OK;
    matrix->loaded = NULL;
    MBD_TRY(matrix->machine->load(matrix->set, *program, error));
    matrix->loaded = *program;
    return MBD_OK;
}

static mbd_status send_shards(dpu_matrix *matrix, int rank, mbd_error *error) {
    return matrix->machine->transfer(matrix->set, rank, MBD_DPU_TO_DPUS, 0,
                                     matrix->buffers[rank].shards.data, matrix->plan.matrix_bytes,
                                     error);
}

/* ---- Placing ---- */

/* `stored` has room for one DPU's rows. */
static mbd_status fill_rank(dpu_matrix *matrix, int index, const mbd_placing *placing,
                            uint8_t *stored, mbd_error *error) {
    const dpu_plan *plan = &matrix->plan;
    const dpu_rank *rank = &matrix->set->ranks[index];
    dpu_rank_buffers *buffers = &matrix->buffers[index];
    MBD_TRY(dpu_buffer_allocate(plan->x_room, rank->node, &buffers->x, error));
    MBD_TRY(dpu_buffer_allocate(rank->count * plan->y_bytes, rank->node, &buffers->y, error));
    MBD_TRY(
        dpu_buffer_allocate(rank->count * plan->matrix_bytes, rank->node, &buffers->shards, error));
    for (int i = 0; i < rank->count; i++) {
        const int64_t first = (rank->first + i) * plan->rows;
        const dpu_stored_rows rows = {placing->source->info->format, stored,
                                      rows_on(matrix, rank->first + i)};
        MBD_TRY(placing->source->read(placing->source, first, rows.count, stored, error));
        const uint64_t start = mbd_now();
        dpu_pack_shard(plan, rows, buffers->shards.data + i * plan->matrix_bytes);
        matrix->pack_seconds += seconds_since(start);
        MBD_TRY(mbd_placing_progress(placing->progress, first + rows.count, matrix->rows, error));
    }
    if (matrix->settings.sends_matrix)
        return MBD_OK;
    /* A resident matrix passes through the host a rank at a time. */
    MBD_TRY(finish(matrix, send_shards(matrix, index, error), error));
    dpu_buffer_free(&buffers->shards);
    return MBD_OK;
}

mbd_status dpu_matrix_place(dpu_matrix *matrix, const mbd_placing *placing, mbd_error *error) {
    const mbd_table_info *info = placing->source->info;
    dpu_plan *plan = &matrix->plan;
    matrix->rows = info->rows;
    if (!info->rows || !info->width)
        return MBD_OK;
    MBD_TRY(dpu_make_plan(info->format, info->rows, info->width, matrix->settings.dpus,
                          matrix->settings.choice, plan, error));
    MBD_TRY(
        matrix->machine->claim(plan->dpus, dpu_y_at(plan) + plan->y_bytes, &matrix->set, error));
    matrix->set->hazard_rule = matrix->settings.hazard_rule;
    matrix->buffers = calloc((size_t)matrix->set->rank_count, sizeof *matrix->buffers);
    if (!matrix->buffers)
        return MBD_FAIL_MEMORY(error, (size_t)matrix->set->rank_count * sizeof *matrix->buffers);
    /* Transfers name a symbol, so they need a program. The likeliest vector is like the weights. */
    MBD_TRY(load_program(matrix, dpu_vector_codes(plan, info->format, NULL, 0), error));
    uint8_t *stored = malloc((size_t)(plan->rows * info->row_bytes));
    mbd_status status = stored ? MBD_OK : MBD_FAIL_MEMORY(error, plan->rows * info->row_bytes);
    for (int rank = 0; status == MBD_OK && rank < matrix->set->rank_count; rank++)
        status = fill_rank(matrix, rank, placing, stored, error);
    free(stored);
    return status;
}

void dpu_matrix_release(dpu_matrix *matrix) {
    for (int rank = 0; matrix->buffers && rank < matrix->set->rank_count; rank++) {
        dpu_buffer_free(&matrix->buffers[rank].shards);
        dpu_buffer_free(&matrix->buffers[rank].x);
        dpu_buffer_free(&matrix->buffers[rank].y);
    }
    free(matrix->buffers);
    if (matrix->set)
        matrix->machine->release(matrix->set);
    for (int i = 0; i < 4; i++)
        mbd_dpu_program_close(matrix->programs[i / 2][i % 2]);
}

/* ---- Multiplying ---- */

static mbd_status queue_product(dpu_matrix *matrix, const dpu_vector *x, bool with_matrix,
                                mbd_error *error) {
    const dpu_machine *machine = matrix->machine;
    const dpu_plan *plan = &matrix->plan;
    dpu_set *set = matrix->set;
    for (int rank = 0; rank < set->rank_count; rank++) {
        uint8_t *local = memcpy(matrix->buffers[rank].x.data, x->data, (size_t)x->bytes);
        if (with_matrix)
            MBD_TRY(send_shards(matrix, rank, error));
        MBD_TRY(machine->transfer(set, rank, MBD_DPU_BROADCAST, plan->matrix_bytes, local, x->bytes,
                                  error));
    }
    MBD_TRY(machine->launch(set, error));
    for (int rank = 0; rank < set->rank_count; rank++)
        MBD_TRY(machine->transfer(set, rank, MBD_DPU_FROM_DPUS, dpu_y_at(plan),
                                  matrix->buffers[rank].y.data, plan->y_bytes, error));
    return MBD_OK;
}

static void count_launch(dpu_matrix *matrix, int64_t x_bytes, int64_t matrix_bytes) {
    const dpu_plan *plan = &matrix->plan;
    const mbd_dpu_run_result *run = &matrix->set->run;
    dpu_costs *costs = &matrix->latest;
    costs->launches++;
    costs->matrix_bytes += matrix_bytes;
    costs->vector_bytes += x_bytes;
    costs->result_bytes += plan->y_bytes;
    costs->cycles += run->cycles;
    costs->instructions += run->total.instructions;
    costs->kernel_seconds += run->seconds;
    costs->launch_seconds += mbd_dpu_launch_seconds(plan->dpus);
    costs->matrix_seconds += mbd_dpu_transfer_seconds(MBD_DPU_TO_DPUS, plan->dpus, matrix_bytes);
    costs->vector_seconds += mbd_dpu_transfer_seconds(MBD_DPU_BROADCAST, plan->dpus, x_bytes);
    costs->result_seconds += mbd_dpu_transfer_seconds(MBD_DPU_FROM_DPUS, plan->dpus, plan->y_bytes);
}

static void collect_results(const dpu_matrix *matrix, uint32_t excess, int32_t *out) {
    const dpu_plan *plan = &matrix->plan;
    for (int index = 0; index < matrix->set->rank_count; index++) {
        const dpu_rank *rank = &matrix->set->ranks[index];
        for (int i = 0; i < rank->count; i++)
            dpu_unpack_results(plan, matrix->buffers[index].y.data + i * plan->y_bytes,
                               rows_on(matrix, rank->first + i), excess,
                               out + (rank->first + i) * plan->rows);
    }
}

enum { VALUES, ENCODED, ORDER, BUFFERS };

static mbd_status multiply_each(dpu_matrix *matrix, mbd_vectors x, mbd_format declared,
                                void *const buffers[BUFFERS], int32_t *out, mbd_error *error) {
    const dpu_plan *plan = &matrix->plan;
    const int16_t *values = buffers[VALUES];
    uint64_t start = mbd_now();
    (void)mbd_cast_row(x.format, x.data, MBD_I16, buffers[VALUES], x.count * x.length);
    const mbd_codes codes = dpu_vector_codes(plan, declared, values, x.count * x.length);
    matrix->latest.encode_seconds = seconds_since(start);
    MBD_TRY(load_program(matrix, codes, error));
    for (int64_t v = 0; v < x.count; v++) {
        dpu_vector vector = {.data = buffers[ENCODED], .order = buffers[ORDER]};
        start = mbd_now();
        dpu_encode_vector(plan, codes, values + v * x.length, &vector);
        matrix->latest.encode_seconds += seconds_since(start);
        const bool with_matrix = matrix->settings.sends_matrix && v == 0;
        MBD_TRY(finish(matrix, queue_product(matrix, &vector, with_matrix, error), error));
        count_launch(matrix, vector.bytes, with_matrix ? plan->matrix_bytes : 0);
        collect_results(matrix, vector.excess, out + v * matrix->rows);
    }
    return MBD_OK;
}

mbd_status dpu_matrix_multiply(dpu_matrix *matrix, mbd_vectors x, mbd_format declared, int32_t *out,
                               mbd_error *error) {
    matrix->latest = (dpu_costs){0};
    if (matrix->has_failed)
        return MBD_FAIL(
            error, MBD_ERROR_DEVICE,
            "the table's DPUs failed in an earlier call, and cannot be restarted: close "
            "it, and move it to them again");
    if (!matrix->set) {
        memset(out, 0, (size_t)(x.count * matrix->rows) * sizeof *out);
        return MBD_OK;
    }
    const int64_t sizes[BUFFERS] = {
        [VALUES] = 2 * x.count * x.length, [ENCODED] = matrix->plan.x_room, [ORDER] = 4 * x.length};
    void *buffers[BUFFERS];
    mbd_scratch scratch;
    mbd_status status = mbd_scratch_take(&scratch, BUFFERS, sizes, buffers, error);
    if (status == MBD_OK)
        status = multiply_each(matrix, x, declared, buffers, out, error);
    mbd_scratch_free(&scratch);
    return status;
}
