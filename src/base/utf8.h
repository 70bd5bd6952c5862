#ifndef MBD_BASE_UTF8_H
#define MBD_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline bool mbd_is_surrogate(uint32_t code) {
    return code >= 0xd800 && code <= 0xdfff;
}

/* The length of the character at `text`, or 0 if those bytes are not UTF-8. `left` is not 0. */
static inline size_t mbd_utf8_read(const char *text, size_t left, uint32_t *code) {
    const uint8_t first = (uint8_t)*text;
    *code = first;
    if (first < 0x80)
        return 1;
    const size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
    if (first < 0xc2 || first > 0xf4 || length > left)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | ((uint8_t)text[i] & 0x3fU);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    return *code >= least[length] && *code <= 0x10ffff && !mbd_is_surrogate(*code) ? length : 0;
}

/* Returns the end of what it wrote. */
static inline char *mbd_utf8_write(char *out, uint32_t code) {
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)((more ? 0xff80U >> more : 0) | code >> 6 * more);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

#endif
