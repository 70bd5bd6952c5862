/* Writing an array that is made a part at a time, such as a result too large for memory. */
#ifndef MEMBOUND_ARRAY_WRITER_H
#define MEMBOUND_ARRAY_WRITER_H

#include <membound/file.h>

MBD_BEGIN_DECLS

/* For one thread. */
typedef struct mbd_array_writer mbd_array_writer;

/* Starts the file that mbd_table_save would write for an array of a plain format. Of the options,
 * only the tensor's name and the progress apply. The caller sees that `path` is no input. */
MBD_API mbd_status mbd_array_writer_open(const char *path, mbd_format format, int rank,
                                         const int64_t *shape, const mbd_save_options *options,
                                         mbd_array_writer **writer, mbd_error *error);

/* Adds the next `count` values, in row-major order. */
MBD_API mbd_status mbd_array_writer_add(mbd_array_writer *writer, const void *values, int64_t count,
                                        mbd_error *error);

/* Puts the file in its place if every value has been added. It frees the writer either way. */
MBD_API mbd_status mbd_array_writer_finish(mbd_array_writer *writer, mbd_error *error);

/* Frees the writer, and leaves no file. Accepts NULL. */
MBD_API void mbd_array_writer_discard(mbd_array_writer *writer);

MBD_END_DECLS
#endif
