/* Views: records in a layout that was chosen at run time, and bulk copies between them.
 *
 * Records are numbered in row-major order of their index, whatever order they are stored in. Any
 * threads may read a view at once. While a call stores to it, no other may use the same records,
 * nor records within the same multiple of the plan's granule. A call that fails for a value may
 * have stored others. Results never depend on the number of threads. */
#ifndef MEMBOUND_VIEW_H
#define MEMBOUND_VIEW_H

#include <membound/layout.h>
#include <membound/runtime.h>

MBD_BEGIN_DECLS

/* The extents of a plain array: MBD_EXTENTS_OF(1000) */
#define MBD_EXTENTS_OF(count) \
    { 1, {count}, MBD_ROW_MAJOR }

/* Blobs that share one buffer or file each begin at the next multiple of this from its start. */
#define MBD_BLOB_ALIGNMENT 64

typedef struct mbd_blob {
    void *data;
    int64_t bytes;
} mbd_blob;

typedef struct mbd_view mbd_view;

/* Allocates the blobs, zeroed and aligned to a cache line. */
MBD_API mbd_status mbd_view_create(const mbd_layout *layout, const mbd_extents *extents,
                                   mbd_view **view, mbd_error *error);

/* Uses the caller's memory, such as a writable mapping, at any alignment. It must outlive the view.
 * Give a buffer for each blob, or one for all. A buffer may be larger than its blob, and no byte
 * past the blob is touched. */
MBD_API mbd_status mbd_view_wrap(const mbd_layout *layout, const mbd_extents *extents,
                                 const mbd_blob *buffers, int buffer_count, bool read_only,
                                 mbd_view **view, mbd_error *error);

/* Maps a file, read-only, whose bytes from `offset` on are one buffer for all blobs. If it shrinks
 * under mbd_guard_mapped_files, calls that read it fail. */
MBD_API mbd_status mbd_view_open(const mbd_layout *layout, const mbd_extents *extents,
                                 const char *path, int64_t offset, mbd_view **view,
                                 mbd_error *error);

/* Accepts NULL. */
MBD_API void mbd_view_close(mbd_view *view);

typedef struct mbd_view_info {
    const mbd_layout *layout;
    mbd_extents extents;
    int64_t records, slots; /* they differ in Morton order */
    const mbd_blob *blobs;  /* with the sizes that the plan gives them */
    int blob_count;
    bool read_only;
} mbd_view_info;

/* Lives as long as the view. */
MBD_API const mbd_view_info *mbd_view_describe(const mbd_view *view);

/* The size of one buffer for all blobs. */
MBD_API mbd_status mbd_view_measure(const mbd_layout *layout, const mbd_extents *extents,
                                    int64_t *bytes, mbd_error *error);

typedef struct mbd_copy_options {
    size_t size;
    bool partial; /* leave fields that the source lacks as they are; by default they are an error */
    mbd_slice slice;
} mbd_copy_options;

#define MBD_COPY_OPTIONS_INIT \
    { .size = sizeof(mbd_copy_options) }

/* Copies every record between views of equal extents, in any index orders, that share no memory.
 * Fields pair by path, and may differ in type if both are integers or both floats. */
MBD_API mbd_status mbd_view_copy(mbd_view *to, const mbd_view *from,
                                 const mbd_copy_options *options, mbd_error *error);

/* Between records `first` to first + count - 1 and an array of `count` of the user's structs. What
 * lies between a struct's fields never enters the view, and keeps its value in the array. */
MBD_API mbd_status mbd_view_store(mbd_view *view, int64_t first, int64_t count, const void *structs,
                                  mbd_error *error);
MBD_API mbd_status mbd_view_load(const mbd_view *view, int64_t first, int64_t count, void *structs,
                                 mbd_error *error);

/* The same for one field and an array of its own type. */
MBD_API mbd_status mbd_view_pack(mbd_view *view, int field, int64_t first, int64_t count,
                                 const void *values, mbd_error *error);
MBD_API mbd_status mbd_view_unpack(const mbd_view *view, int field, int64_t first, int64_t count,
                                   void *values, mbd_error *error);

/* Under `count` and `heatmap`, the calls above note one access for each value that they load or
 * store, however they really move the bytes. The counters lie outside the blobs. Read and clear
 * them while no call is running. */
typedef struct mbd_access_counts {
    uint64_t reads, writes;
} mbd_access_counts;

/* One for each field; those whose rule does not say `count` stay 0. */
MBD_API const mbd_access_counts *mbd_view_counts(const mbd_view *view);

/* A blob's heat map and its length, or NULL and 0. */
MBD_API const uint64_t *mbd_view_heat(const mbd_view *view, int blob, int64_t *counters);

MBD_API void mbd_view_clear_counts(mbd_view *view);

MBD_END_DECLS
#endif
