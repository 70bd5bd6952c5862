/* One group of 32 columns in a tile of panels and vectors. The sums are integers in registers, and
 * each lane works out one row's result. */
#ifndef MBD_KERNELS_CODE_TILE_H
#define MBD_KERNELS_CODE_TILE_H

#include "kernels/code_step.h"

#if !defined(__aarch64__) && !defined(MBD_WITH_VNNI)
#include "kernels/x86/row_dot.h"
#endif

enum { MOST_PANELS = 4, TILE_VECTORS = 8 };

/* The compile-time shape of a tile. Rows in place form one panel, and meet one vector. */
typedef struct tile_shape {
    code_format format;
    bool packed;
    int panels;
    int vectors; /* 0 for any number, taken in pairs */
} tile_shape;

/* What a tile has to hand while it goes through one group. */
typedef struct tile_group {
    const uint8_t *const *starts; /* of each panel when packed, else of each row */
    int64_t offset;               /* of the block */
    int index;                    /* within the block */
    vint *words;                  /* see transpose_words */
    block_scales *scales;         /* of each panel */
    int64_t x_stride;
    int64_t vectors;
    bool integer; /* then the totals hold int32 bits */
} tile_group;

MBD_INLINE block_place place_of(const tile_shape *shape, const tile_group *group, int panel) {
    return (block_place){&shape->format, shape->packed, group->starts + panel, group->offset};
}

/* The level word that a group takes in its nth turn. Two come from each stored word of nibbles,
 * which is held for the shortest time if they follow one another. */
MBD_INLINE int word_of_turn(const code_format *format, int turn) {
    return format->block.bits == 4 ? turn / 2 + turn % 2 * 4 : turn;
}

MBD_INLINE vint load_offset(const uint8_t *x, int part) {
    return vi_load_all(x + part * sizeof(mbd_x_group) + offsetof(mbd_x_group, offset));
}

/* Takes one step for every panel and vector. The first of a run begins each sum anew. */
MBD_INLINE void dot_step(const tile_shape *shape, const tile_group *group, int step, bool first,
                         const uint8_t *x, vint sums[TILE_VECTORS][MOST_PANELS]) {
    const int bits = shape->format.level_bits;
    const int level = word_of_turn(&shape->format, step / dot_pieces(bits));
    const int piece = step % dot_pieces(bits);
    vint pieces[MOST_PANELS];
    MBD_UNROLL
    for (int p = 0; p < shape->panels; p++)
        pieces[p] = dot_piece(
            bits, level_word(place_of(shape, group, p), group->words, group->index, level), piece);
    /* A word with bits of several levels is better loaded again than held in a scarce register. */
    if (REGISTERS == 16 && shape->packed && shape->format.block.bits % 4)
        __asm__ volatile("" ::: "memory");
    MBD_UNROLL
    for (int v = 0; v < shape->vectors; v++) {
        const vdot_x xs = dot_load_x(x + v * group->x_stride + x_values_at(shape->format.x),
                                     piece * MBD_LEVEL_WORDS + level);
        MBD_UNROLL
        for (int p = 0; p < shape->panels; p++) {
            vint sum = first ? dot_start(bits, pieces[p], xs)
                             : dot_continue(bits, sums[v][p], pieces[p], xs);
#ifndef MBD_WITH_DOTPROD /* whose sums gcc leaves alone, and would copy for each pin */
            if (!first)
                VECTOR_PIN(sum);
#endif
            sums[v][p] = sum;
        }
    }
}

MBD_INLINE vint finish_sum(const code_format *format, vint sum, vfloat scale) {
#ifdef MBD_FINISHES_WITH_SCALES
    if (has_whole_scales(format))
        return dot_finish_with(sum, vf_bits(scale));
#endif
    (void)scale;
    return dot_finish(format->level_bits, sum);
}

/* The dot products of a group, or of one half of it, with the codes that its levels stand for.
 * Whole scales are applied here, and a second half is then added to the first. */
MBD_INLINE void dot_part(const tile_shape *shape, const tile_group *group, int part,
                         const uint8_t *x, vint dots[TILE_VECTORS][MOST_PANELS]) {
    const int bits = shape->format.level_bits;
    const int steps = MBD_LEVEL_WORDS * dot_pieces(bits) / x_parts(shape->format.x);
    const bool centred = shape->format.x.paired_offsets;
    const int run = centred ? steps : (int)mbd_min(steps, dot_most_steps(bits));
    const bool has_offset = shape->format.has_offset;
    const bool from_offset = (has_offset || MBD_DOT_BIAS) && (centred || dot_sums_are_whole(bits));
    const bool adds = part > 0 && has_whole_scales(&shape->format);
    vint sums[TILE_VECTORS][MOST_PANELS];
    MBD_UNROLL
    for (int n = 0; n < from_offset * shape->panels * shape->vectors; n++)
        sums[n / shape->panels][n % shape->panels] =
            has_offset ? load_offset(x + n / shape->panels * group->x_stride, part)
                       : vi_all(MBD_DOT_BIAS);
    MBD_UNROLL
    for (int done = 0; done < steps; done += run) {
        MBD_UNROLL
        for (int i = 0; i < run; i++)
            dot_step(shape, group, part * steps + done + i, i == 0 && !from_offset, x, sums);
        /* Each sum's last steps wait on one another, so all of them are started first. */
        MBD_UNROLL
        for (int n = 0; n < shape->panels * shape->vectors; n++) {
            const int v = n / shape->panels;
            const int p = n % shape->panels;
            vint dot = finish_sum(&shape->format, sums[v][p], group->scales[p][group->index][part]);
            VECTOR_PIN_IN_ORDER(dot);
            dots[v][p] = done > 0 || adds ? vi_add(dot, dots[v][p])
                         : has_offset && !from_offset
                             ? vi_add(dot, load_offset(x + v * group->x_stride, part))
                             : dot;
        }
    }
}

/* The same, by a set's quicker way for whole bytes if it has one. */
MBD_INLINE void find_dots(const tile_shape *shape, const tile_group *group, int part,
                          const uint8_t *x, vint dots[TILE_VECTORS][MOST_PANELS]) {
#if defined(MBD_WITH_DOTPROD) || defined(MBD_KERNELS_X86_ROW_DOT_H)
    const code_format *format = &shape->format;
    if (!shape->packed && format->block.bits == 8) {
        const bool is_signed = format->flip != 0;
        dots[0][0] =
            dot_along_rows(is_signed, group->starts, group->offset + format->block.codes_at,
                           x + x_values_at(format->x));
        if (MBD_DOT_BIAS)
            dots[0][0] = vi_add(dots[0][0], is_signed ? vi_all(MBD_DOT_BIAS) : load_offset(x, 0));
        return;
    }
#endif
    dot_part(shape, group, part, x, dots);
}

/* `x_scale` and `x_sum` come from x's header, and the other two are the rows'. */
MBD_INLINE vfloat add_dots(const code_format *format, bool integer, vfloat total, vint dots,
                           vfloat scale, vfloat minimum, vfloat x_scale, vfloat x_sum) {
    const vint bias = vi_all(MBD_DOT_BIAS);
    if (format->integer && integer)
        return vf_from_bits(vi_add(vf_bits(total), vi_subtract(dots, bias)));
    if (format->x.has_sums)
        total = vf_fma(x_sum, minimum, total);
    scale = vf_multiply(x_scale, scale);
    if (MBD_DOT_BIAS)
        return vf_fma(vf_from_bits(dots) - vf_from_bits(bias), scale, total);
    return vf_fma(vf_from_int(dots), scale, total);
}

MBD_INLINE void add_products(const tile_shape *shape, const tile_group *group, const uint8_t *x,
                             vfloat totals[][MOST_PANELS]) {
    const bool whole = has_whole_scales(&shape->format);
    vint dots[TILE_VECTORS][MOST_PANELS];
    MBD_UNROLL
    for (int part = 0; part < x_parts(shape->format.x); part++) {
        find_dots(shape, group, part, x, dots);
        if (whole && part + 1 < x_parts(shape->format.x))
            continue;
        MBD_UNROLL
        for (int n = 0; n < shape->panels * shape->vectors; n++) {
            const int v = n / shape->panels;
            const int p = n % shape->panels;
            const uint8_t *header = x + v * group->x_stride;
            const vfloat *own = group->scales[p][group->index];
            const vfloat scale = whole ? group->scales[p][MBD_MOST_GROUPS][0] : own[part];
            totals[v][p] = add_dots(&shape->format, group->integer, totals[v][p], dots[v][p], scale,
                                    own[shape->format.x.has_sums],
                                    vf_load_all(header + offsetof(mbd_x_group, scale)),
                                    vf_load_all(header + offsetof(mbd_x_group, sum)));
        }
    }
}

#endif
