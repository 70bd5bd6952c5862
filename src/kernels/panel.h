/* The packed layout for GEMV. A panel holds as many rows as a vector has lanes, interleaved so that
 * one load serves one output in each lane and no sum has to cross lanes:
 *
 *     for each group of 32 columns:
 *         each row's f16 scale                       (q8_0 and q4_0)
 *         for each four bytes of the group's codes:
 *             those four bytes from each row, as unsigned levels
 *     each row's trailer                             (the row-wise formats)
 *
 * Missing rows and columns are filled with zero bytes. */
#ifndef MBD_KERNELS_PANEL_H
#define MBD_KERNELS_PANEL_H

#include "codec/codes.h"

/* One row's share of a group. */
MBD_INLINE int mbd_group_scale_bytes(mbd_format format) {
    return mbd_has_group_scales(format) ? 2 : 0;
}

MBD_INLINE int mbd_group_bytes(mbd_format format) {
    return (int)mbd_column_bytes(format, MBD_GROUP);
}

/* What four bytes of codes are XORed with to give levels. */
MBD_INLINE uint32_t mbd_word_flip(mbd_format format) {
    return mbd_level_flip(format) * (mbd_codes_of(format).bits == 4 ? 0x11111111U : 0x01010101U);
}

MBD_INLINE int64_t mbd_panel_bytes(mbd_format format, int64_t width, int lanes) {
    return lanes * mbd_format_row_bytes(format, mbd_round_up(width, MBD_GROUP));
}

/* Where row `lane` lies in a panel. */
typedef struct mbd_panel_row {
    mbd_format format;
    int64_t width;
    int lanes;
    int lane;
} mbd_panel_row;

void mbd_panel_write(mbd_panel_row place, const uint8_t *row, uint8_t *panel);
void mbd_panel_read(mbd_panel_row place, const uint8_t *panel, uint8_t *row);

#endif
