/* Streaming tensors into a new file: what saving a table and saving a model have in common. */
#ifndef MBD_TABLE_SAVE_H
#define MBD_TABLE_SAVE_H

#include "files/container.h"
#include "platform/output.h"
#include "table/convert.h"

/* A tensor's new scale is named by this and the tensor's name. */
#define MBD_SCALE_ENDING "_scale"

typedef struct mbd_writer {
    const mbd_container *container;
    mbd_output output;
    int64_t size;
    mbd_progress progress;
    uint64_t done; /* in bytes of the source */
    uint64_t total;
    uint8_t *chunk; /* for converted rows; it serves one tensor after another */
    int64_t chunk_bytes;
} mbd_writer;

/* `is_input` says that the path is one of the source's files, which is refused. Whatever happens
 * afterwards, end with mbd_writer_close. */
mbd_status mbd_writer_open(mbd_writer *writer, const char *path, bool is_input,
                           mbd_progress progress, uint64_t total, mbd_error *error);

/* Reports that `bytes` more are done, and fails if the caller cancels. */
mbd_status mbd_writer_advance(mbd_writer *writer, int64_t bytes, mbd_error *error);

/* mbd_conversion_plan, which the writer's caller can cancel. */
mbd_status mbd_writer_plan(mbd_writer *writer, const mbd_table *table,
                           const mbd_save_options *options, mbd_conversion *conversion,
                           mbd_error *error);

/* Completes an entry that has its name and shape, and if the conversion has a scale fills in the
 * next entry for it, with the name that the first's info.scale gives. */
mbd_status mbd_entries_describe(const mbd_conversion *conversion, mbd_entry *entries,
                                mbd_error *error);

/* Places the entries and writes the header. They may then be written in any order. */
mbd_status mbd_writer_begin(mbd_writer *writer, const mbd_contents *contents, mbd_error *error);

/* Writes the bytes at the entry's `data`. */
mbd_status mbd_writer_copy(mbd_writer *writer, const mbd_entry *entry, mbd_error *error);

/* Writes the one or two entries that mbd_entries_describe made for this conversion. */
mbd_status mbd_writer_convert(mbd_writer *writer, const mbd_conversion *conversion,
                              const mbd_entry *entries, mbd_error *error);

/* Whether the table was packed for disk, and has something to put in slots. */
bool mbd_saves_slots(const mbd_table *table);

/* Writes a whole file whose one tensor is packed for disk. */
mbd_status mbd_write_slots(mbd_writer *writer, const mbd_conversion *conversion, const char *name,
                           mbd_error *error);

/* Puts the file in place if `status` is MBD_OK, and otherwise discards it and returns `status`. */
mbd_status mbd_writer_close(mbd_writer *writer, mbd_status status, mbd_error *error);

#endif
