#include <membound/array_writer.h>

#include <stdlib.h>

#include "table/save.h"
#include "table/table.h"

struct mbd_array_writer {
    mbd_writer file; /* its progress counts the array's bytes */
    int64_t offset;  /* of the first value */
    int64_t value_bytes;
    int64_t left; /* values that are still to come */
    char path[];
};

static mbd_status describe(mbd_format format, int rank, const int64_t *shape, mbd_tensor_info *info,
                           mbd_error *error) {
    if (!mbd_is_plain(format) || rank < 0 || rank > MBD_MAX_RANK || (rank && !shape))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "an array has a plain format and up to %d axes, not %s and %d",
                        MBD_MAX_RANK, mbd_format_name(format), rank);
    info->format = format;
    info->rank = rank;
    bool possible = true;
    for (int axis = 0; axis < rank; axis++) {
        info->shape[axis] = shape[axis];
        possible &= shape[axis] >= 0;
    }
    mbd_rows rows;
    if (!possible || !mbd_shape_rows(format, rank, info->shape, &rows))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "an array cannot have the shape %s",
                        mbd_shape_to_text(rank, shape).text);
    info->bytes = rows.bytes;
    return MBD_OK;
}

mbd_status mbd_array_writer_open(const char *path, mbd_format format, int rank,
                                 const int64_t *shape, const mbd_save_options *given,
                                 mbd_array_writer **writer, mbd_error *error) {
    MBD_REQUIRE(writer, error);
    *writer = NULL;
    MBD_REQUIRE(path, error);
    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    if (options.format != MBD_FORMAT_AUTO && options.format != format)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "an array's writer does not convert it");
    mbd_entry entry = {.tensor.info.name = options.tensor ? options.tensor : "weight"};
    MBD_TRY(describe(format, rank, shape, &entry.tensor.info, error));
    const int64_t bytes = entry.tensor.info.bytes;

    const size_t path_bytes = strlen(path) + 1;
    mbd_array_writer *made = malloc(sizeof *made + path_bytes);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made + path_bytes);
    memcpy(made->path, path, path_bytes);
    mbd_status status =
        mbd_writer_open(&made->file, made->path, false, options.progress, (uint64_t)bytes, error);
    if (status == MBD_OK)
        status = mbd_writer_begin(&made->file, &(mbd_contents){.entries = &entry, .entry_count = 1},
                                  error);
    if (status != MBD_OK) {
        mbd_array_writer_discard(made);
        return status;
    }
    made->offset = entry.offset;
    made->value_bytes = mbd_value_bytes(format);
    made->left = bytes / made->value_bytes;
    *writer = made;
    return MBD_OK;
}

mbd_status mbd_array_writer_add(mbd_array_writer *writer, const void *values, int64_t count,
                                mbd_error *error) {
    MBD_REQUIRE(writer, error);
    MBD_REQUIRE(values || count == 0, error);
    if (count < 0 || count > writer->left)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%s has room for %" PRId64 " more values, not %" PRId64, writer->path,
                        writer->left, count);
    const mbd_entry part = {.tensor = {.info.bytes = count * writer->value_bytes, .data = values},
                            .offset = writer->offset};
    MBD_TRY(mbd_writer_copy(&writer->file, &part, error));
    writer->offset += part.tensor.info.bytes;
    writer->left -= count;
    return MBD_OK;
}

mbd_status mbd_array_writer_finish(mbd_array_writer *writer, mbd_error *error) {
    MBD_REQUIRE(writer, error);
    mbd_status status = MBD_OK;
    if (writer->left)
        status = MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s lacks its last %" PRId64 " values",
                          writer->path, writer->left);
    status = mbd_writer_close(&writer->file, status, error);
    free(writer);
    return status;
}

void mbd_array_writer_discard(mbd_array_writer *writer) {
    if (writer)
        (void)mbd_writer_close(&writer->file, MBD_ERROR_CANCELLED, NULL);
    free(writer);
}
