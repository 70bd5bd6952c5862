/* Casts among the 4- and 8-bit integer formats, which stay in bytes so that the loops vectorise. */
#include "codec/levels.h"

enum { CHUNK = 8 * MBD_GROUP };

/* Whole groups have a constant count, and a constant format. */
static void read_chunk(mbd_format format, const uint8_t *in, int count, uint8_t levels[CHUNK]) {
    int at = 0;
    if (format == MBD_I4 || format == MBD_U4) { /* which compilers vectorise only as a long loop */
        const uint8_t flip = mbd_level_flip(format);
        at = count / MBD_GROUP * MBD_GROUP;
        for (int i = 0; i < at / 2; i++) {
            levels[2 * i] = (in[i] & 15) ^ flip;
            levels[2 * i + 1] = in[i] >> 4 ^ flip;
        }
    }
#define X(each)                                                          \
    for (; format == (each) && at + MBD_GROUP <= count; at += MBD_GROUP) \
        mbd_read_levels(each, in + mbd_column_bytes(each, at), MBD_GROUP, levels + at);
    MBD_SMALL_INTEGERS(X)
#undef X
    if (at < count)
        mbd_read_levels(format, in + mbd_column_bytes(format, at), count - at, levels + at);
}

static void write_chunk(mbd_format format, const uint8_t levels[CHUNK], int count, uint8_t *out) {
    int at = 0;
#define X(each)                                                          \
    for (; format == (each) && at + MBD_GROUP <= count; at += MBD_GROUP) \
        mbd_write_levels(each, levels + at, MBD_GROUP, out + mbd_column_bytes(each, at));
    MBD_SMALL_INTEGERS(X)
#undef X
    if (at < count)
        mbd_write_levels(format, levels + at, count - at, out + mbd_column_bytes(format, at));
}

int64_t mbd_cast_small_integers(mbd_format from, const uint8_t *in, mbd_format to, uint8_t *out,
                                int64_t count) {
    /* The levels of `from` that `to` holds are `least` and the `span` above it. */
    const mbd_codes source = mbd_codes_of(from), target = mbd_codes_of(to);
    const int64_t lowest = mbd_max(mbd_code_min(source), mbd_code_min(target));
    const uint8_t least = (uint8_t)(lowest + mbd_zero_level(from));
    const uint8_t span = (uint8_t)(mbd_min(mbd_code_max(source), mbd_code_max(target)) - lowest);
    const uint8_t new_least = (uint8_t)(lowest + mbd_zero_level(to));
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int size = (int)mbd_min(CHUNK, count - first);
        uint8_t levels[CHUNK], most = 0;
        read_chunk(from, in + mbd_column_bytes(from, first), size, levels);
        memset(levels + size, least, (size_t)(CHUNK - size));
        for (int i = 0; i < CHUNK; i++) {
            const uint8_t above = (uint8_t)(levels[i] - least);
            most = above > most ? above : most;
            levels[i] = (uint8_t)(above + new_least);
        }
        for (int i = 0; most > span && i < size; i++)
            if ((uint8_t)(levels[i] - new_least) > span)
                return first + i;
        write_chunk(to, levels, size, out + mbd_column_bytes(to, first));
    }
    return count;
}
