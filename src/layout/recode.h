/* The steps that turn one column's codes into another's, each a pass over a tile. */
#ifndef MBD_LAYOUT_RECODE_H
#define MBD_LAYOUT_RECODE_H

#include "layout/column.h"

/* What the values of a plain array are. */
typedef struct mbd_form {
    uint8_t size, bits;
    bool is_signed;
    uint8_t exponent_bits, mantissa_bits; /* 0 for an integer */
    uint8_t rounding, overflow;
} mbd_form;

typedef enum mbd_step_kind {
    MBD_STEP_ZERO,
    MBD_STEP_COPY,
    MBD_STEP_SWAP,
    MBD_STEP_KEEP_BITS,
    MBD_STEP_RESIZE,
    MBD_STEP_CHECK, /* the only one that writes nothing */
    MBD_STEP_CLAMP,
    MBD_STEP_KEEP_SIGN,
    MBD_STEP_DECODE,
    MBD_STEP_ENCODE,
    MBD_STEP_CAST,
    MBD_STEP_USER_LOAD,
    MBD_STEP_USER_STORE,
} mbd_step_kind;

typedef struct mbd_step {
    uint8_t kind;
    mbd_form from, to;
} mbd_step;

/* Three conversions of up to five steps, two codecs with three each, and two at each end. */
enum { MBD_MOST_STEPS = 25 };

typedef struct mbd_recoding {
    bool same_code; /* so the steps only resize, mask or swap */
    int widest;     /* of the values on the way */
    int count;
    mbd_step steps[MBD_MOST_STEPS];
} mbd_recoding;

/* Both fields must be integers, or both floats. It may leave the first step to the source. */
void mbd_plan_recoding(const mbd_column *to, mbd_column *from, mbd_recoding *recoding);

/* When a value does not fit, `culprit` is its position. */
mbd_status mbd_run_step(const mbd_layout_kernels *kernels, const mbd_step *step,
                        const mbd_column *to, const mbd_column *from, uint8_t *out,
                        const uint8_t *in, int64_t count, int64_t *culprit, mbd_error *error);

#endif
