/* The inner loop: one turn a cycle, for the thread that has been ready for longest.
 *
 * Carrying out one instruction from each thread in turn would leave the host unable to predict what
 * comes next. So a thread runs ahead through instructions that touch only its own registers, and
 * then spends the turns that they cost. Whatever other threads can see still happens in its own
 * cycle, so results and counts are those of the plain order, even for a program with races. */
#include "dpu/access.h"
#include "dpu/machine.h"

MBD_INLINE dpu_op *jump_if(dpu_op *op, dpu_outcome outcome, uint32_t tested_before) {
    if (!(op->truth >> dpu_flags(outcome, tested_before) & 1))
        return op + 1;
    /* This keeps it a branch. A conditional move would make the next instruction wait for it. */
    __asm__ volatile("");
    return (dpu_op *)((char *)op + op->leap);
}

MBD_INLINE dpu_op *compute(dpu_opcode opcode, bool jumps, dpu_op *op, dpu_thread *thread) {
    uint32_t *registers = thread->registers;
    const dpu_outcome outcome = dpu_compute(
        opcode, registers[op->a], registers[op->b] | op->constant, op->extra, thread->carry);
    dpu_op *next = jumps ? jump_if(op, outcome, thread->tested) : op + 1;
    registers[op->c] = outcome.result;
    thread->tested = outcome.tested;
    if (dpu_sets_carry(opcode))
        thread->carry = outcome.carry;
    return next;
}

MBD_INLINE dpu_op *multiply_step(dpu_op *op, dpu_thread *thread) {
    uint32_t *registers = thread->registers;
    const uint32_t rest =
        dpu_multiply_step(&registers[op->c], &registers[op->b], registers[op->a] << op->extra);
    dpu_op *next = jump_if(op, dpu_word(rest), thread->tested);
    thread->tested = rest;
    return next;
}

typedef struct machine {
    uint8_t *wram;
    uint32_t wram_bytes;
    dpu_op *ops;
    uint32_t instructions;
} machine;

/* This and the next two give NULL for what mbd_dpu_execute must do, such as explaining a fault. */
MBD_INLINE dpu_op *load_or_store(dpu_opcode opcode, dpu_op *op, dpu_thread *thread, machine dpu) {
    uint32_t *registers = thread->registers;
    const uint32_t address = registers[op->a] + op->extra, bytes = dpu_access_bytes(opcode);
    if (__builtin_expect(!dpu_can_access(address, bytes, dpu.wram_bytes), 0))
        return NULL;
    if (opcode >= OP_SB) {
        const uint64_t value = dpu_stored_value(opcode, registers, op->b, op->constant);
        memcpy(dpu.wram + address, &value, bytes);
    } else if (opcode == OP_LD) {
        dpu_set_pair(&registers[op->c], dpu_load(opcode, dpu.wram + address));
    } else {
        registers[op->c] = (uint32_t)dpu_load(opcode, dpu.wram + address);
    }
    return op + 1;
}

MBD_INLINE dpu_op *call(dpu_op *op, dpu_thread *thread, machine dpu) {
    uint32_t *registers = thread->registers;
    const uint32_t target = registers[op->a] + (registers[op->b] | op->constant);
    if (target >= dpu.instructions)
        return NULL;
    registers[op->c] = (uint32_t)(op + 1 - dpu.ops);
    return dpu.ops + target;
}

MBD_INLINE dpu_op *take_short_cut(dpu_op *op, dpu_thread *thread, machine dpu) {
    /* clang-format off */
#define COMPUTE(name) case OP_##name: return compute(OP_##name, false, op, thread);
#define JUMP(name) case PATH_##name##_JUMP: return compute(OP_##name, true, op, thread);
#define ACCESS(name) case OP_##name: return load_or_store(OP_##name, op, thread, dpu);
    switch (op->path) {
    COMPUTE(ADD) COMPUTE(ADDC) COMPUTE(SUB) COMPUTE(SUBC) COMPUTE(RSUB)
    COMPUTE(AND) COMPUTE(OR) COMPUTE(XOR) COMPUTE(ANDN) COMPUTE(LSL) COMPUTE(LSR) COMPUTE(ASR)
    COMPUTE(ROL) COMPUTE(ROR) COMPUTE(LSLX) COMPUTE(LSRX)
    COMPUTE(LSL_ADD) COMPUTE(LSL_SUB) COMPUTE(LSR_ADD) COMPUTE(CAO) COMPUTE(CLZ)
    COMPUTE(EXTUB) COMPUTE(EXTSB) COMPUTE(EXTUH) COMPUTE(EXTSH)
    COMPUTE(MUL_UL_UL) COMPUTE(MUL_UL_UH) COMPUTE(MUL_UH_UL) COMPUTE(MUL_UH_UH)
    COMPUTE(MUL_SL_SL) COMPUTE(MUL_SL_SH) COMPUTE(MUL_SH_SL) COMPUTE(MUL_SH_SH)
    COMPUTE(MUL_SL_UL) COMPUTE(MUL_SL_UH) COMPUTE(MUL_SH_UL) COMPUTE(MUL_SH_UH)
    JUMP(ADD) JUMP(SUB) JUMP(OR)
    ACCESS(LBU) ACCESS(LBS) ACCESS(LHU) ACCESS(LHS) ACCESS(LW) ACCESS(LD)
    ACCESS(SB) ACCESS(SH) ACCESS(SW) ACCESS(SD)
    case OP_MUL_STEP: return multiply_step(op, thread);
    case OP_CALL: return call(op, thread, dpu);
    default: return NULL;
    }
    /* clang-format on */
}

/* Carries out the instruction whose turn it is, and those after it that no other thread can see.
 * False if the first needs mbd_dpu_execute. */
MBD_INLINE bool run_ahead(dpu_thread *thread, machine dpu, mbd_dpu_hazard_rule rule) {
    dpu_turn *turns = thread->turns;
    dpu_op *op = thread->op, *next = NULL;
    size_t count = 0, wrote = thread->wrote;
    for (;; op = next) {
        const int penalty = rule == MBD_DPU_H0 ? 0 : op->penalty[wrote];
        if (rule == MBD_DPU_H1) {
            /* An extra turn finishes the write, and the instruction comes round again. */
            turns[count] = (dpu_turn){op, 0, true};
            count += penalty;
            op->hazard_cycles += penalty;
            wrote = WROTE_NOTHING;
        }
        if (count > op->reach) {
            next = op;
            break;
        }
        next = take_short_cut(op, thread, dpu);
        if (__builtin_expect(!next && count, 0)) {
            next = op;
            break;
        }
        turns[count++] = (dpu_turn){op, rule == MBD_DPU_H2 ? penalty : 0, false};
        op->issues++;
        op->hazard_cycles += rule == MBD_DPU_H2 ? penalty : 0;
        wrote = op->wrote;
        if (__builtin_expect(!next, 0))
            break;
    }
    thread->op = op;
    thread->wrote = (uint8_t)wrote;
    thread->turn = turns;
    thread->turns_end = turns + count;
    return next != NULL;
}

MBD_INLINE dpu_thread *rotate(dpu_launch *launch, int64_t horizon, mbd_dpu_hazard_rule rule) {
    const machine dpu = {launch->core->wram, (uint32_t)launch->chip->wram_bytes, launch->ops,
                         (uint32_t)launch->program->info.instructions};
    dpu_thread *last = launch->last;
    int64_t now = launch->now;
    bool finished = true;
    while (finished && now < horizon) {
        dpu_thread *thread = last->next;
        if (__builtin_expect(thread->ready > now, 0)) {
            if (thread->ready >= horizon)
                break;
            dpu_coming_op(thread)->idle_cycles += thread->ready - now;
            now = thread->ready;
        }
        if (thread->turn == thread->turns_end)
            finished = run_ahead(thread, dpu, rule);
        thread->ready = now + MBD_DPU_ROTATION;
        now += 1 + (rule == MBD_DPU_H2 ? thread->turn->stall : 0);
        thread->turn++;
        last = thread;
    }
    launch->last = last;
    launch->now = now;
    return finished ? NULL : last;
}

dpu_thread *mbd_dpu_rotate(dpu_launch *launch, int64_t horizon) {
    switch (launch->options->hazard_rule) {
    case MBD_DPU_H1:
        return rotate(launch, horizon, MBD_DPU_H1);
    case MBD_DPU_H2:
        return rotate(launch, horizon, MBD_DPU_H2);
    default:
        return rotate(launch, horizon, MBD_DPU_H0);
    }
}
