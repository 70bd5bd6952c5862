/* The steps of a conversion other than encoding a row by itself. scaling.h has their loops. */
#ifndef MBD_CODEC_CONVERTERS_H
#define MBD_CODEC_CONVERTERS_H

#include "codec/formats.h"

/* A row on its way to FP8 or to 4- or 8-bit integers, with a scale for each `block` values. */
typedef struct mbd_scaled_row {
    mbd_format format;
    const float *values;
    int64_t width;
    int64_t block;
    float *scales;
} mbd_scaled_row;

typedef struct mbd_converters {
    /* Puts each block's largest finite magnitude in place of its scale. Returns the width, or the
     * column of a value that no scale makes fit. */
    int64_t (*measure)(const mbd_scaled_row *row);
    /* For scales that mbd_scale_for made from those magnitudes, or from larger ones. */
    void (*encode_scaled)(const mbd_scaled_row *row, uint8_t *out);
    /* From f32 to f64, and back as mbd_cast_row does it. */
    void (*widen)(const uint8_t *in, int64_t count, uint8_t *out);
    int64_t (*narrow)(const uint8_t *in, int64_t count, uint8_t *out);
} mbd_converters;

extern const mbd_converters mbd_portable_converters;

#endif
