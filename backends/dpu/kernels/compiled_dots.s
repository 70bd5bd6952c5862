// The three dot products of the paper's figure 9, as a compiler would leave them: in the order of their
// source, with no thought for the two banks of registers. Each bit of BANKS puts one register in the odd
// bank. Every tasklet multiplies the same blocks, which are already in WRAM.
    .include "common.s"

    .set PLAIN_BYTES, 0
    .set WIDE_BYTES, 1                  // NIx8, unrolled
    .set PLANES, 2                      // algorithm 2, signed

    .ifndef LOOP
        .set LOOP, PLANES
        .set BANKS, 0
    .endif

    .set BLOCK_BYTES, 1024
    .set sum, r(8 + (BANKS & 1))
    .set product, r(10 + (BANKS >> 1 & 1))
    .set left, r(12 + (BANKS >> 2 & 1))
    .set right, r(14 + (BANKS >> 3 & 1))

// r16 and r17 the blocks   r18 turns left

.macro add_two_products first, second
    mul_sl_sl product, \first, \second
    add sum, sum, product
    mul_sh_sh product, \first, \second
    add sum, sum, product
.endm

.macro add_four_products first, second
    add_two_products \first, \second
    lsr left, \first, 16
    lsr right, \second, 16
    add_two_products left, right
.endm

// A pair's odd register holds the earlier word.
.macro add_count j, k
    and product, r(\j ^ 1), r(4 + (\k ^ 1))
    cao product, product
    .if (\j == 3) != (\k == 3)
        lsl_sub sum, sum, product, \j + \k
    .else
        lsl_add sum, sum, product, \j + \k
    .endif
.endm

.macro step at
    .if LOOP == PLAIN_BYTES
        lbs left, r16, \at
        lbs right, r17, \at
        mul_sl_sl product, left, right
        add sum, sum, product
    .elseif LOOP == WIDE_BYTES
        ld d0, r16, \at
        ld d2, r17, \at
        add_four_products r1, r3
        add_four_products r0, r2
    .else
        ld d0, r16, \at
        ld d2, r16, \at + 8
        ld d4, r17, \at
        ld d6, r17, \at + 8
        .irp j, 0, 1, 2, 3
            .irp k, 0, 1, 2, 3
                add_count \j, \k
            .endr
        .endr
    .endif
.endm

    .if LOOP == PLAIN_BYTES
        .set STEP_BYTES, 1
        .set TURN_BYTES, 1
    .else
        .set STEP_BYTES, 8 * LOOP
        .set TURN_BYTES, 128
    .endif

    entry_point 16
    boot_next_thread
    move sum, 0
    move r16, operands
    move r17, operands + BLOCK_BYTES
    move r18, BLOCK_BYTES / TURN_BYTES
dot_product:
    .set .Lat, 0
    .rept TURN_BYTES / STEP_BYTES
        step .Lat
        .set .Lat, .Lat + STEP_BYTES
    .endr
    add r16, r16, TURN_BYTES
    add r17, r17, TURN_BYTES
    add r18, r18, -1, nz, dot_product
finish:
    sw id4, sums, sum
    stop

    .section .dpu_host
    .p2align 3
    .globl operands, sums
operands: .zero 2 * BLOCK_BYTES
sums: .zero 4 * NR_TASKLETS
