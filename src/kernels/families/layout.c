/* The kernels behind copies between layouts. */
#include "kernels/bytes.h"

#include "kernels/bit_pack_loops.h"
#include "kernels/bit_unpack_loops.h"
#include "kernels/plane_loops.h"
#include "kernels/sheet_loops.h"
#include "kernels/value_loops.h"
#include "kernels/window_loops.h"
#include "platform/pages.h"

static void write_lines(uint8_t *to, const uint8_t *from, int64_t bytes) {
    for (int64_t line = 0; line < bytes; line += MBD_CACHE_LINE) {
        MBD_UNROLL
        for (size_t at = 0; at < MBD_CACHE_LINE; at += sizeof(vint))
            vi_store_uncached(to + line + at, vi_load(from + line + at));
    }
}

static void finish_lines(void) {
    order_uncached_stores();
}

const mbd_layout_kernels MBD_FOR_ISA(mbd_layout_kernels) = {VALUE_KERNELS,
                                                            .split = split,
                                                            .join = join,
                                                            .pack = pack,
                                                            .unpack = unpack,
                                                            .unpack_floats = unpack_floats,
                                                            .move_window = move_window,
#ifdef MBD_PERMUTES_VECTORS
                                                            .move_sheet = move_sheet,
#endif
                                                            .write_lines = write_lines,
                                                            .finish_lines = finish_lines};

MBD_FAMILY = {.layout = &MBD_FOR_ISA(mbd_layout_kernels)};
