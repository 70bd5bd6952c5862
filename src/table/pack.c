/* Copying a table to memory that is laid out and placed for one purpose. */
#include <membound/pack.h>

#include "kernels/panel.h"
#include "table/hot_rows.h"
#include "table/lines.h"
#include "table/reader.h"
#include "table/resident.h"

enum {
    BYTES_PER_REPORT = 64 << 20,
    STAGED_BYTES = 16 << 10,
    /* Scales that are no larger stay in cache by themselves, and are not worth a gap in each row.
     */
    CACHED_SCALE_BYTES = 2 << 20,
};

typedef struct copy_job {
    const mbd_table *source;
    const mbd_piece *piece;
    const mbd_isa_kernels *isa; /* that the panels are for */
    int64_t first;              /* row; the items count from there, in rows_together */
} copy_job;

static int64_t rows_together(const mbd_piece *piece) {
    return piece->layout == MBD_PIECE_PANELS ? piece->lanes : 1;
}

/* Puts rows in their places. The first of them begins a panel, if there are panels. */
static void put_rows(const copy_job *job, int64_t first, mbd_strided_rows rows) {
    const mbd_table_info *info = &job->source->info;
    const mbd_piece *piece = job->piece;
    for (int64_t i = 0; i < rows.count; i += rows_together(piece)) {
        uint8_t *at = (uint8_t *)mbd_row_address(piece, first + i);
        const mbd_strided_rows rest = {rows.first + i * rows.stride, rows.stride, rows.count - i};
        if (piece->layout == MBD_PIECE_PANELS)
            job->isa->gemv[info->format].write_panel(&rest, info->width, at);
        else
            memcpy(at, rest.first, (size_t)info->row_bytes);
    }
}

/* Rows are fetched many at a time, since the source may be a disk. */
static mbd_status copy_range(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const copy_job *job = context;
    const int64_t row_bytes = job->source->info.row_bytes;
    const int64_t together = rows_together(job->piece);
    first = job->first + first * together;
    end = mbd_min(job->first + end * together, job->source->info.rows);
    if (job->piece->layout == MBD_PIECE_ROWS && job->piece->rows.stride == row_bytes) {
        mbd_copy_rows(job->source, first, end - first,
                      (uint8_t *)mbd_row_address(job->piece, first));
        return MBD_OK;
    }
    const int64_t step = mbd_round_up(mbd_max(1, STAGED_BYTES / row_bytes), together);
    void *staged = NULL;
    mbd_scratch scratch;
    const mbd_status status =
        mbd_scratch_take(&scratch, 1, (int64_t[]){step * row_bytes}, &staged, error);
    for (int64_t row = first; status == MBD_OK && row < end; row += step) {
        const int64_t count = mbd_min(step, end - row);
        mbd_copy_rows(job->source, row, count, staged);
        put_rows(job, row, (mbd_strided_rows){staged, row_bytes, count});
    }
    mbd_scratch_free(&scratch);
    return status;
}

static mbd_status copy_rows(copy_job job, mbd_progress progress, mbd_error *error) {
    const mbd_table *source = job.source;
    const mbd_table_info *info = &source->info;
    const int64_t together = rows_together(job.piece);
    const int64_t step = mbd_round_up(1 + BYTES_PER_REPORT / mbd_max(info->row_bytes, 1), 64);
    for (int64_t first = 0; info->row_bytes && first < info->rows; first += step) {
        const int64_t count = mbd_min(step, info->rows - first);
        job.first = first;
        const mbd_work work = {.run = copy_range,
                               .job = &job,
                               .items = mbd_divide_up(count, together),
                               .item_cost = together * (4 * info->row_bytes + 32)};
        MBD_TRY(mbd_table_conclude(source, mbd_run_work(work, error), error));
        if (progress.report &&
            !progress.report(progress.context, (uint64_t)(first + count), (uint64_t)info->rows))
            return MBD_FAIL(error, MBD_ERROR_CANCELLED, "packing was cancelled");
    }
    return MBD_OK;
}

/* The bytes of scales that go after each row. Even where that saves no line, it saves a page. */
static int64_t scale_bytes_beside(const mbd_table *table) {
    if (!table->scale || table->info.scale_block[0] != 1 || table->info.rows < 2)
        return 0;
    const int64_t row = table->info.row_bytes;
    const int64_t scales = table->scale->info.row_bytes;
    const bool saves_line =
        mbd_least_lines(row + scales) < mbd_least_lines(row) + mbd_least_lines(scales);
    return saves_line || table->info.rows * scales > CACHED_SCALE_BYTES ? scales : 0;
}

/* A single row stays plain, so that a join can repeat it as a scale by a stride of 0. */
static mbd_piece piece_for_lookups(int64_t rows, int64_t bytes) {
    const mbd_spacing spacing = mbd_line_spacing(bytes);
    return (mbd_piece){.rows = {NULL, spacing.stride, rows},
                       .layout = spacing.gap && rows > 1 ? MBD_PIECE_RUNS : MBD_PIECE_ROWS,
                       .lanes = spacing.together,
                       .gap = spacing.gap};
}

static mbd_piece piece_for_products(const mbd_table *table, const mbd_isa_kernels *isa,
                                    bool is_scale) {
    const mbd_table_info *info = &table->info;
    if (is_scale || !isa->gemv[info->format].write_panel || !mbd_scale_suits_kernels(table) ||
        info->width < MBD_GROUP)
        return (mbd_piece){.rows = {NULL, info->row_bytes, info->rows}};
    return (mbd_piece){
        .rows = {NULL, mbd_panel_bytes(info->format, info->width, isa->lanes), info->rows},
        .layout = MBD_PIECE_PANELS,
        .lanes = isa->lanes};
}

/* Each thread multiplies one run of rows, which can be on its own node. Lookups fall anywhere, and
 * the best that can be done for them is to load every node alike. */
static mbd_status place(mbd_table *made, const mbd_pages *pages, const mbd_node_shares *readers,
                        mbd_error *error) {
    const bool splits = made->packing.purpose == MBD_FOR_GEMV;
    if (!(splits ? mbd_pages_split(pages, made->packing.bytes, readers)
                 : mbd_pages_interleave(pages, readers)))
        return MBD_OK;
    made->packing.nodes = readers->count;
    if (!splits || readers->count == 1)
        return MBD_OK;
    made->homes = malloc(sizeof *made->homes);
    if (!made->homes)
        return MBD_FAIL_MEMORY(error, sizeof *made->homes);
    *made->homes = *readers;
    return MBD_OK;
}

typedef struct packer {
    mbd_purpose purpose;
    mbd_progress progress;
    mbd_node_shares readers;
    bool is_scale;
} packer;

static mbd_status copy_table(const mbd_table *source, const packer *how, mbd_table **packed,
                             mbd_error *error);

static mbd_status copy_scale(const mbd_table *source, mbd_table *made, bool beside,
                             const packer *how, mbd_error *error) {
    mbd_table *scale = NULL;
    if (beside) {
        mbd_piece piece = made->pieces[0];
        piece.rows.first += source->info.row_bytes;
        MBD_TRY(copy_rows((copy_job){.source = source->scale, .piece = &piece}, (mbd_progress){0},
                          error));
        MBD_TRY(mbd_table_of_copy(source->scale, &piece, &scale, error));
    } else {
        const packer quiet = {how->purpose, {0}, how->readers, true};
        MBD_TRY(copy_table(source->scale, &quiet, &scale, error));
        made->packing.bytes += scale->packing.bytes;
    }
    mbd_table_attach_scale(made, scale, source->info.scale_block);
    return MBD_OK;
}

static mbd_status copy_table(const mbd_table *source, const packer *how, mbd_table **packed,
                             mbd_error *error) {
    const mbd_isa_kernels *isa = mbd_current_kernels();
    const bool for_lookups = how->purpose == MBD_FOR_LOOKUP;
    const int64_t beside = for_lookups ? scale_bytes_beside(source) : 0;
    const int64_t slot_bytes = source->info.row_bytes + beside;
    mbd_piece piece = for_lookups ? piece_for_lookups(source->info.rows, slot_bytes)
                                  : piece_for_products(source, isa, how->is_scale);
    const int64_t bytes = mbd_piece_bytes(&piece);
    mbd_pages *pages = NULL;
    MBD_TRY(mbd_pages_allocate(bytes, &pages, error));
    piece.rows.first = pages->data;
    piece.memory = &pages->owner;
    mbd_table *made = NULL;
    mbd_status status = mbd_table_of_copy(source, &piece, &made, error);
    if (status == MBD_OK) {
        made->was_packed = true;
        made->packing = (mbd_packing){.purpose = how->purpose,
                                      .bytes = bytes,
                                      .row_lines = for_lookups ? mbd_least_lines(slot_bytes) : 0};
        status = place(made, pages, &how->readers, error);
    }
    mbd_owner_release(&pages->owner);
    if (status == MBD_OK)
        status = copy_rows((copy_job){source, made->pieces, isa, 0}, how->progress, error);
    if (status == MBD_OK && source->scale)
        status = copy_scale(source, made, beside > 0, how, error);
    return mbd_table_hand_over(made, status, packed);
}

static mbd_status check_request(mbd_purpose purpose, const mbd_pack_options *options,
                                mbd_error *error) {
    if (purpose != MBD_FOR_GEMV && purpose != MBD_FOR_LOOKUP && purpose != MBD_FOR_DISK)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%d is not a purpose", purpose);
    if (options->lookups && purpose != MBD_FOR_LOOKUP)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a trace can guide packing for lookups, but not for %s",
                        purpose == MBD_FOR_GEMV ? "GEMV" : "disk");
    if (options->hot_bytes < 0 || (options->hot_bytes && !options->lookups))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%" PRId64 " bytes of hot rows need %s",
                        options->hot_bytes,
                        options->hot_bytes < 0 ? "to be positive" : "a trace to choose them by");
    return MBD_OK;
}

static mbd_status pack(const mbd_table *table, mbd_purpose purpose, const mbd_pack_options *options,
                       const mbd_row_plan *hot, mbd_table **packed, mbd_error *error) {
    packer how = {.purpose = purpose, .progress = options->progress};
    if (hot->count || table->info.rows * table->info.row_bytes >= MBD_LEAST_MAPPED_BYTES / 2)
        mbd_find_readers(&how.readers);
    mbd_table *made = NULL;
    MBD_TRY(copy_table(table, &how, &made, error));
    /* Nothing will look at the files again, so this is the last chance to notice a cut. */
    mbd_status status = mbd_table_check_origins(table, true, error);
    made->packing.no_hot_rows = hot->refusal;
    if (status == MBD_OK && hot->count)
        status = mbd_hot_rows_add(made, hot, &how.readers, error);
    return mbd_table_hand_over(made, status, packed);
}

mbd_status mbd_table_pack_with(const mbd_table *table, mbd_purpose purpose,
                               const mbd_pack_options *given, mbd_table **packed,
                               mbd_error *error) {
    MBD_REQUIRE(packed, error);
    *packed = NULL;
    MBD_REQUIRE(table, error);
    mbd_pack_options options = MBD_PACK_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    MBD_TRY(mbd_require_on_cpu(table, "packed", error));
    MBD_TRY(check_request(purpose, &options, error));
    if (purpose == MBD_FOR_DISK) {
        MBD_TRY(mbd_table_join(&table, 1, packed, error));
        (*packed)->saves_slots = true;
        return MBD_OK;
    }
    /* A bad trace is refused before a long copy. */
    mbd_row_plan hot = {0};
    if (options.lookups)
        MBD_TRY(mbd_hot_rows_plan(table, table->info.row_bytes + scale_bytes_beside(table),
                                  &options, &hot, error));
    const mbd_status status = pack(table, purpose, &options, &hot, packed, error);
    mbd_row_plan_free(&hot);
    return status;
}

mbd_status mbd_table_pack(const mbd_table *table, mbd_purpose purpose, mbd_table **packed,
                          mbd_error *error) {
    return mbd_table_pack_with(table, purpose, NULL, packed, error);
}

const mbd_packing *mbd_table_packing(const mbd_table *table) {
    return table && table->was_packed ? &table->packing : NULL;
}
