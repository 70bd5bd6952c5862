/* Moving a mapped table's pieces onto their files. */
#include "table/disk.h"

#include <stdlib.h>

/* A scale is kept in memory, which saves a read for every row, if it takes no more than a share of
 * the cap, leaves the store enough, and is quick to read. */
enum { SCALE_SHARE = 8, SCALE_BYTES = 16 << 20 };

typedef struct open_files {
    mbd_origin origin;
    size_t count;
    mbd_piece_file files[]; /* one for each mapping, opened if a piece lies in it */
} open_files;

static void close_files(mbd_owner *owner) {
    open_files *all = (open_files *)owner;
    for (size_t i = 0; i < all->count; i++)
        if (all->files[i].mapped)
            mbd_disk_file_close(&all->files[i].file);
    free(all);
}

static mbd_status check_files(const mbd_origin *origin, bool look, mbd_error *error) {
    (void)origin, (void)look;
    return mbd_take_read_failure(error);
}

static mbd_status move_piece(const mbd_table *table, mbd_piece *piece, const mbd_mapping *mappings,
                             open_files *all, mbd_error *error) {
    if (piece->rows.count == 0 || table->info.row_bytes == 0)
        return MBD_OK;
    if (piece->layout == MBD_PIECE_SCATTERED &&
        (piece->scatter.axes > 1 || piece->scatter.strides[0] != piece->scatter.element_bytes))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "its rows are not contiguous, as in a column-major file, so they cannot be "
                        "read under a cap on memory: convert it first");
    for (size_t i = 0; i < all->count; i++) {
        if ((uintptr_t)piece->rows.first - (uintptr_t)mappings[i].data >=
            (uintptr_t)mappings[i].size)
            continue;
        if (!all->files[i].mapped)
            MBD_TRY(mbd_disk_file_open(&mappings[i], &all->files[i].file, error));
        all->files[i].mapped = mappings[i].data;
        piece->file = &all->files[i];
        piece->layout = MBD_PIECE_DISK;
        return MBD_OK;
    }
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "its rows lie in no file");
}

/* Leaves out the scale. */
static mbd_status move_pieces(const mbd_table *mapped, const mbd_mapping *mappings, open_files *all,
                              mbd_table **table, mbd_error *error) {
    mbd_table *made = NULL;
    MBD_TRY(
        mbd_table_new(&mapped->info, mapped->info.pieces, mapped->origin_count + 1, &made, error));
    /* First, or another origin's failure would leave a failed read waiting for the next call. */
    mbd_table_set_origin(made, &all->origin);
    for (size_t i = 0; i < mapped->origin_count; i++)
        mbd_table_set_origin(made, mapped->origins[i]);
    mbd_status status = MBD_OK;
    for (size_t i = 0; i < mapped->info.pieces && status == MBD_OK; i++) {
        made->pieces[i] = mapped->pieces[i];
        status = move_piece(mapped, &made->pieces[i], mappings, all, error);
    }
    mbd_table_finish(made);
    return mbd_table_hand_over(made, status, table);
}

static mbd_status move_scale(const mbd_table *mapped, const mbd_mapping *mappings, open_files *all,
                             int64_t memory, mbd_table *table, int64_t *spent, mbd_error *error) {
    const int64_t bytes = mapped->scale->info.rows * mapped->scale->info.row_bytes;
    mbd_table *on_disk = NULL;
    MBD_TRY(move_pieces(mapped->scale, mappings, all, &on_disk, error));
    mbd_table *scale = on_disk;
    const int64_t room = mbd_min(memory / SCALE_SHARE, memory - mbd_store_least_memory(mapped));
    /* A scale that lies beside its row comes with the same read. */
    if (bytes <= mbd_min(room, SCALE_BYTES) && !mapped->scale_is_beside) {
        const mbd_status status = mbd_table_convert(on_disk, MBD_FORMAT_AUTO, NULL, &scale, error);
        mbd_table_close(on_disk);
        MBD_TRY(status);
        *spent = bytes;
    }
    mbd_table_attach_scale(table, scale, mapped->info.scale_block);
    return MBD_OK;
}

mbd_status mbd_table_put_on_disk(const mbd_table *mapped, const mbd_mapping *mappings, size_t count,
                                 const mbd_open_options *options, mbd_table **table,
                                 mbd_error *error) {
    if (options->memory < 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a cap on memory cannot be %" PRId64 " bytes",
                        options->memory);
    const size_t bytes = sizeof(open_files) + count * sizeof(mbd_piece_file);
    open_files *all = calloc(1, bytes);
    if (!all)
        return MBD_FAIL_MEMORY(error, bytes);
    mbd_owner_init(&all->origin.owner, close_files);
    all->origin.check = check_files;
    /* The model that the files belong to is an origin too, and answers for them. */
    all->origin.includes = NULL;
    all->count = count;
    mbd_table *made = NULL;
    int64_t spent = 0;
    mbd_status status = move_pieces(mapped, mappings, all, &made, error);
    if (status == MBD_OK && mapped->scale)
        status = move_scale(mapped, mappings, all, options->memory, made, &spent, error);
    if (status == MBD_OK)
        status = mbd_store_open(made, options, spent, &made->store, error);
    mbd_owner_release(&all->origin.owner);
    return mbd_table_hand_over(made, status, table);
}

void mbd_disk_settle(const mbd_piece *piece, uint8_t *bytes, int64_t length) {
    const int64_t size = piece->scatter.element_bytes;
    for (uint8_t *element = bytes; piece->scatter.big_endian && element < bytes + length;
         element += size) {
        for (int64_t i = 0; i < size / 2; i++) {
            const uint8_t byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
    }
}
