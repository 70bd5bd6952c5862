/* Formats: how values become bits. docs/formats.md gives each one's layout. */
#ifndef MEMBOUND_FORMAT_H
#define MEMBOUND_FORMAT_H

#include <membound/status.h>

MBD_BEGIN_DECLS

/* New formats are added at the end. */
typedef enum mbd_format {
    MBD_FORMAT_AUTO = 0, /* in options: let the library choose */
    MBD_F64,
    MBD_F32,
    MBD_F16,
    MBD_BF16,
    MBD_FP8_E4M3,
    MBD_FP8_E5M2,
    MBD_E8M0,
    MBD_I64,
    MBD_U64,
    MBD_I32,
    MBD_U32,
    MBD_I16,
    MBD_U16,
    MBD_I8,
    MBD_U8,
    MBD_I4,
    MBD_U4,
    MBD_Q8_0,
    MBD_Q4_0,
    MBD_Q4_1,
    MBD_Q5_0,
    MBD_Q5_1,
    MBD_IQ4_NL,
    MBD_Q4_K,
    MBD_Q5_K,
    MBD_Q6_K,
    MBD_ROWWISE_U8,
    MBD_ROWWISE_U4,
    MBD_BITPLANE_I4,
    MBD_BITPLANE_U4,
    MBD_FORMAT_END /* one past the last format */
} mbd_format;

typedef enum mbd_format_kind {
    MBD_KIND_FLOAT,
    MBD_KIND_INTEGER,   /* i4, u4 and the bit planes too */
    MBD_KIND_QUANTISED, /* integer codes with their scales inside the row */
} mbd_format_kind;

/* A row is ceil(width / block_values) blocks, then trailer_bytes. A format with one value to a
 * block and no trailer is "plain": it can be the element type of an array. */
typedef struct mbd_format_info {
    const char *name;
    mbd_format_kind kind;
    int block_values;
    int block_bytes;
    int trailer_bytes;
    int width_step; /* a width must be a multiple of this */
    bool plain;
    bool writable; /* can be the target of a conversion */
} mbd_format_info;

/* Static data, or NULL for a value that is no format. */
MBD_API const mbd_format_info *mbd_format_describe(mbd_format format);

/* "f32", "q4_0" and so on; "auto" or "unknown" for other values. */
MBD_API const char *mbd_format_name(mbd_format format);

/* Case is ignored, and NumPy's and PyTorch's names ("float16", "int8") are understood. */
MBD_API mbd_status mbd_format_parse(const char *name, mbd_format *format, mbd_error *error);

/* The bytes in a row of `width` values, or -1 when the format cannot have that width. */
MBD_API int64_t mbd_format_row_bytes(mbd_format format, int64_t width);

/* Converts `count` values between two plain formats; neither pointer needs alignment. Floats
 * round to nearest even. A finite value out of range is an error, and so is a fraction, NaN or
 * infinity bound for an integer format. */
MBD_API mbd_status mbd_cast(mbd_format from, const void *in, mbd_format to, void *out,
                            int64_t count, mbd_error *error);

MBD_END_DECLS
#endif
