/* The vectors' moves of bytes and bits, which only layouts need. */
#ifndef MBD_KERNELS_BYTES_H
#define MBD_KERNELS_BYTES_H

#include "kernels/layout.h"
#include "kernels/vector.h"

#ifdef __aarch64__
#include "kernels/neon/bytes.h"
#else
#include "kernels/x86/bytes.h"
#endif

/* What is left over from whole vectors goes to these. */
extern const mbd_layout_kernels MBD_FOR_NARROWER(mbd_layout_kernels);
#define NARROWER MBD_FOR_NARROWER(mbd_layout_kernels)

#ifndef MBD_PERMUTES_VECTORS
/* v + added in the words where a is greater than b, and v in the others. */
MBD_INLINE vint vi_add_where_greater(vint v, vint added, vint a, vint b) {
    return vi_add(v, added & (vint)((vsigned)a > (vsigned)b));
}
#endif

/* The low, and the high, words of LANES 64-bit values: four from every `step` bytes. */
MBD_INLINE void vi_load_split_longs(const uint8_t *at, int64_t step, vint words[2]) {
    const vids pairs[2] = {(vids)vi_load_blocks(at, step), (vids)vi_load_blocks(at + 16, step)};
    words[0] = vids_pack_low(pairs);
    words[1] = vids_pack_high(pairs);
}

#endif
