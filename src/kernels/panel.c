#include "kernels/panel.h"

/* Moves up to four bytes between a row and a panel, whichever way. */
MBD_INLINE void move(bool to_panel, const uint8_t *from, uint8_t *to, int64_t in_row,
                     int64_t in_panel, size_t size, uint32_t flip) {
    uint32_t word = 0;
    memcpy(&word, from + (to_panel ? in_row : in_panel), size);
    word ^= flip;
    memcpy(to + (to_panel ? in_panel : in_row), &word, size);
}

MBD_INLINE void move_row(bool to_panel, mbd_panel_row place, const uint8_t *from, uint8_t *to) {
    const int64_t end = mbd_column_bytes(place.format, place.width);
    const int scale_bytes = mbd_group_scale_bytes(place.format);
    const int group_bytes = mbd_group_bytes(place.format);
    const uint32_t flip = mbd_word_flip(place.format);
    int64_t group = 0;
    for (; group < end; group += group_bytes) {
        if (scale_bytes)
            move(to_panel, from, to, group, group * place.lanes + 2 * place.lane, 2, 0);
        const int64_t group_end = mbd_min(group + group_bytes, end);
        int64_t at = group + scale_bytes;
        for (; at + 4 <= group_end; at += 4)
            move(to_panel, from, to, at, at * place.lanes + 4 * place.lane, 4, flip);
        if (at < group_end)
            move(to_panel, from, to, at, at * place.lanes + 4 * place.lane,
                 (size_t)(group_end - at), flip);
    }
    const int trailer_bytes = mbd_formats[place.format].trailer_bytes;
    for (int at = 0; at < trailer_bytes; at += 4)
        move(to_panel, from, to, end + at, group * place.lanes + trailer_bytes * place.lane + at, 4,
             0);
}

void mbd_panel_write(mbd_panel_row place, const uint8_t *row, uint8_t *panel) {
    move_row(true, place, row, panel);
}

void mbd_panel_read(mbd_panel_row place, const uint8_t *panel, uint8_t *row) {
    move_row(false, place, panel, row);
}
