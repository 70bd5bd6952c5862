/* What every form of every instruction does, and each way that it can fault. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "dpu/access.h"
#include "dpu/machine.h"

/* One instruction on its way. */
typedef struct step {
    dpu_launch *launch;
    dpu_thread *thread;
    const dpu_op *op;
    const dpu_instruction *instruction;
    uint32_t a, b;
    bool pedantic;
} step;

MBD_PRINTF(2) static bool fault(const step *now, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(now->launch->fault, sizeof now->launch->fault, format, arguments);
    va_end(arguments);
    return false;
}

static bool condition_holds(const step *now, dpu_outcome outcome) {
    const dpu_condition condition = now->instruction->condition;
    const uint32_t a = now->a, b = now->b, result = outcome.result;
    /* clang-format off */
    switch (condition) {
    case CC_SZ: return a == 0;
    case CC_SNZ: return a != 0;
    case CC_SPL: return !(a >> 31);
    case CC_SMI: return a >> 31;
    case CC_E: return !(result & 1);
    case CC_O: return result & 1;
    case CC_SE: return !(a & 1);
    case CC_SO: return a & 1;
    case CC_NSH32: return !(b & 32);
    case CC_SH32: return b & 32;
    case CC_MAX: return result == 32;
    case CC_NMAX: return result != 32;
    /* The compiler relies on this much: a 16-bit product then needs no other byte products. */
    case CC_SMALL: return !((a | b) & 0xff00);
    case CC_LARGE: return (a | b) & 0xff00;
    default: break;
    }
    /* clang-format on */
    if (condition >= CC_NC5)
        return !((a ^ b ^ result) >> (5 + condition - CC_NC5) & 1);
    return now->op->truth >> dpu_flags(outcome, now->thread->tested) & 1;
}

static bool go_to(const step *now, uint32_t target) {
    const int instructions = now->launch->program->info.instructions;
    if (target >= (uint32_t)instructions)
        return fault(now, "it jumps to %" PRIu32 ", but the last instruction is %d", target,
                     instructions - 1);
    now->thread->op = now->launch->ops + target;
    return true;
}

static bool go_on(const step *now, bool holds) {
    if (holds && now->instruction->tail == TAIL_JUMP)
        return go_to(now, now->instruction->target);
    now->thread->op++;
    return true;
}

/* Tests the condition, and then sets the zero flag. */
static bool conclude(const step *now, dpu_outcome outcome) {
    const bool holds = condition_holds(now, outcome);
    now->thread->tested = outcome.tested;
    return go_on(now, holds);
}

static void deliver(const step *now, uint64_t value) {
    uint32_t *to = &now->thread->registers[now->op->c];
    switch (now->instruction->destination) {
    case TO_SIGNED_PAIR:
        dpu_set_pair(to, (uint64_t)(int64_t)(int32_t)value);
        break;
    case TO_UNSIGNED_PAIR:
    case TO_PAIR:
        dpu_set_pair(to, value);
        break;
    default:
        *to = (uint32_t)value;
    }
}

static bool compute(const step *now) {
    const dpu_instruction *instruction = now->instruction;
    const dpu_outcome outcome =
        dpu_compute(instruction->opcode, now->a, now->b, instruction->extra, now->thread->carry);
    /* An s register holds a bound in its high half, which a sum must leave alone. */
    if (instruction->stack_checked && (outcome.result ^ now->a) >> 16)
        return fault(now, "the stack pointer leaves its 16 bits");
    deliver(now, instruction->tail == TAIL_SET ? condition_holds(now, outcome) : outcome.result);
    if (dpu_sets_carry(instruction->opcode))
        now->thread->carry = outcome.carry;
    return conclude(now, outcome);
}

static void reverse(uint8_t *bytes, uint32_t count) {
    mbd_store_u64(bytes, __builtin_bswap64(mbd_load_u64(bytes)) >> (64 - 8 * count));
}

static bool load_or_store(const step *now) {
    const dpu_instruction *instruction = now->instruction;
    const dpu_opcode opcode = instruction->opcode;
    const uint32_t address =
        (instruction->stack_checked ? now->a & 0xffff : now->a) + instruction->extra;
    const uint32_t bytes = dpu_access_bytes(opcode);
    const int wram_bytes = now->launch->chip->wram_bytes;
    if (address % bytes)
        return fault(now,
                     "the address 0x%" PRIx32 " is misaligned: it must be a multiple of %" PRIu32,
                     address, bytes);
    if (!dpu_can_access(address, bytes, (uint32_t)wram_bytes))
        return fault(now, "the address 0x%" PRIx32 " is outside the %d bytes of WRAM", address,
                     wram_bytes);
    if (instruction->stack_checked && address + bytes >= now->a >> 16)
        return fault(now, "the address 0x%" PRIx32 " overflows the stack, which ends at 0x%" PRIx32,
                     address, now->a >> 16);
    uint8_t *at = now->launch->core->wram + address, moved[sizeof(uint64_t)] = {0};
    if (opcode >= OP_SB)
        mbd_store_u64(moved, dpu_stored_value(opcode, now->thread->registers, instruction->b,
                                              instruction->constant));
    else
        memcpy(moved, at, bytes);
    if (instruction->big_endian)
        reverse(moved, bytes);
    if (opcode >= OP_SB)
        memcpy(at, moved, bytes);
    else
        deliver(now, dpu_load(opcode, moved));
    return go_on(now, false);
}

/* The even register collects the quotient, and the odd one is what remains. */
static void divide_step(uint32_t *to, const uint32_t *from, uint32_t divisor, uint32_t shift) {
    const bool fits = from[1] >= (uint64_t)divisor << shift;
    if (fits)
        to[1] = from[1] - (divisor << shift);
    to[0] = from[0] << 1 | fits;
}

static bool work_on_pair(const step *now) {
    const dpu_instruction *instruction = now->instruction;
    uint32_t *to = &now->thread->registers[instruction->c];
    const uint32_t *from = &now->thread->registers[instruction->b];
    if (instruction->opcode == OP_MUL_STEP)
        return conclude(now, dpu_word(dpu_multiply_step(to, from, now->a << instruction->extra)));
    if (instruction->opcode == OP_DIV_STEP)
        divide_step(to, from, now->a, instruction->extra);
    else if (instruction->opcode == OP_SWAPD)
        dpu_set_pair(to, (uint64_t)from[1] << 32 | from[0]);
    else
        dpu_set_pair(to, dpu_get_pair(from));
    return go_on(now, condition_holds(now, dpu_word(0)));
}

static bool start_transfer(const step *now) {
    dpu_launch *launch = now->launch;
    const uint32_t wram = now->a & 0xfffff8, mram = now->b & ~7U;
    const uint32_t bytes = 8 * (1 + ((now->instruction->extra + (now->a >> 24)) & 255));
    if (now->pedantic && (now->a | now->b) % 8)
        return fault(now,
                     "the DMA addresses 0x%" PRIx32 " and 0x%" PRIx32 " must be multiples of 8",
                     now->a & 0xffffff, now->b);
    if (wram + bytes > (uint32_t)launch->chip->wram_bytes)
        return fault(
            now, "a DMA of %" PRIu32 " bytes at 0x%" PRIx32 " ends outside the %d bytes of WRAM",
            bytes, wram, launch->chip->wram_bytes);
    if (mram > MBD_DPU_MRAM_BYTES - bytes)
        return fault(now,
                     "a DMA of %" PRIu32 " bytes at 0x%" PRIx32 " ends outside the 64 MiB of MRAM",
                     bytes, mram);
    const bool reads = now->instruction->opcode == OP_LDMA;
    const int cycles = (reads ? MBD_DPU_DMA_READ_CYCLES : MBD_DPU_DMA_WRITE_CYCLES) +
                       (int)bytes / MBD_DPU_DMA_BYTES_PER_CYCLE;
    uint8_t *near = launch->core->wram + wram, *far = launch->core->mram + mram;
    mbd_dpu_counts *both[] = {&launch->core->counts, &launch->profile[now->op - launch->ops]};
    for (size_t i = 0; i < MBD_COUNT(both); i++) {
        both[i]->dma_cycles += cycles;
        *(reads ? &both[i]->dma_read_bytes : &both[i]->dma_written_bytes) += bytes;
    }
    mbd_dpu_queue_transfer(
        launch, (dpu_transfer){now->thread, reads ? near : far, reads ? far : near, bytes}, cycles);
    return go_on(now, false);
}

/* The lock or the thread that an instruction names. */
static uint8_t bit_number(const dpu_instruction *instruction, const dpu_thread *thread) {
    const uint32_t sum = thread->registers[instruction->a] + instruction->constant;
    return (uint8_t)(sum ^ sum >> 8);
}

static bool use_lock(const step *now) {
    dpu_core *core = now->launch->core;
    const int bit = bit_number(now->instruction, now->thread);
    const bool acquires = now->instruction->opcode == OP_ACQUIRE, was_locked = core->locked[bit];
    if (now->pedantic && acquires && !core->ever_released[bit])
        return fault(now, "lock %d has never been released, so on hardware it may start out taken",
                     bit);
    if (now->pedantic && !acquires && now->op->leap != sizeof *now->op)
        return fault(now, "when a release jumps is unspecified, so its target must be .+1");
    core->locked[bit] = acquires;
    core->ever_released[bit] |= !acquires;
    return conclude(now, dpu_word(was_locked == acquires));
}

static bool control_thread(const step *now) {
    dpu_launch *launch = now->launch;
    const dpu_opcode opcode = now->instruction->opcode;
    const int number = bit_number(now->instruction, now->thread);
    if (number >= launch->chip->threads)
        return fault(now, "there is no thread %d: a %s DPU has %d", number, launch->chip->name,
                     launch->chip->threads);
    dpu_thread *other = &launch->core->threads[number];
    const bool was_running = other->state != THREAD_STOPPED;
    const dpu_condition condition = now->instruction->condition;
    if (now->pedantic && opcode == OP_BOOT && was_running)
        return fault(now, "thread %d is already running", number);
    if (now->pedantic && opcode == OP_BOOT && condition >= CC_Z && condition <= CC_XNZ)
        return fault(now, "what boot reports to a condition is unspecified");
    if (now->pedantic && other->state == THREAD_WAITING)
        return fault(now, "thread %d waits for its DMA, so whether it is running is unspecified",
                     number);
    if (opcode == OP_RESUME && !other->has_run)
        return fault(now, "thread %d has not been booted in this run", number);
    if (opcode != OP_READ_RUN && !was_running) {
        if (opcode == OP_BOOT)
            other->op = launch->ops;
        mbd_dpu_join_rotation(launch, other, now->thread->ready);
    }
    return conclude(now, dpu_word(was_running));
}

int64_t mbd_dpu_counted(const dpu_launch *launch) {
    if (launch->core->counter_mode != COUNT_INSTRUCTIONS)
        return launch->core->counter_mode == COUNT_CYCLES ? launch->now : 0;
    int64_t issues = 0;
    for (int i = 0; i < launch->program->info.instructions; i++)
        issues += launch->ops[i].issues;
    for (int i = 0; i < launch->chip->threads; i++) {
        const dpu_thread *thread = &launch->core->threads[i];
        for (const dpu_turn *turn = thread->turn; turn < thread->turns_end; turn++)
            issues -= !turn->is_replay;
    }
    return issues;
}

static bool read_counter(const step *now) {
    dpu_core *core = now->launch->core;
    const int64_t count = core->counter + mbd_dpu_counted(now->launch);
    deliver(now, (uint32_t)(count >> 4));
    if (now->instruction->opcode == OP_TIME_CFG) {
        if (now->b >> 1 & 3)
            core->counter_mode = (dpu_counter_mode)(now->b >> 1 & 3);
        core->counter = (now->b & 1 ? 0 : count) - mbd_dpu_counted(now->launch);
    }
    return go_on(now, true);
}

/* A store may read anything, since functions save registers that nobody has set. */
static bool check_registers(const step *now) {
    const dpu_instruction *instruction = now->instruction;
    const bool stores = instruction->opcode >= OP_SB && instruction->opcode <= OP_SD;
    const uint32_t read =
        mbd_dpu_registers_read(instruction) & (stores ? 1U << instruction->a : ~0U);
    if (read & ~now->thread->written)
        return fault(now, "r%d has not been written in this run",
                     __builtin_ctz(read & ~now->thread->written));
    now->thread->written |= dpu_registers_written(now->op->wrote);
    return true;
}

static bool do_other(const step *now) {
    switch (now->instruction->opcode) {
    case OP_CALL:
        deliver(now, (uint32_t)(now->op + 1 - now->launch->ops));
        return go_to(now, now->a + now->b);
    case OP_LDMA:
    case OP_SDMA:
        return start_transfer(now);
    case OP_ACQUIRE:
    case OP_RELEASE:
        return use_lock(now);
    case OP_BOOT:
    case OP_RESUME:
    case OP_READ_RUN:
        return control_thread(now);
    case OP_STOP:
        mbd_dpu_leave_rotation(now->launch, THREAD_STOPPED);
        return go_on(now, condition_holds(now, dpu_word(1)));
    case OP_TIME:
    case OP_TIME_CFG:
        return read_counter(now);
    case OP_NOP:
        return go_on(now, false);
    case OP_FAULT:
        return fault(now, "the program raised fault %" PRId32, (int32_t)now->b);
    case OP_UNMODELLED:
        return fault(now, "the model lacks this instruction");
    default:
        return fault(now, "these bits are no instruction");
    }
}

bool mbd_dpu_execute(dpu_launch *launch, dpu_thread *thread) {
    const dpu_op *op = thread->op;
    const step now = {launch,
                      thread,
                      op,
                      &launch->instructions[op - launch->ops],
                      thread->registers[op->a],
                      thread->registers[op->b] | op->constant,
                      launch->options->pedantic};
    const dpu_opcode opcode = now.instruction->opcode;
    if (now.pedantic && !check_registers(&now))
        return false;
    if (opcode < OP_LBU)
        return compute(&now);
    if (opcode <= OP_SD_ID)
        return load_or_store(&now);
    return opcode <= OP_SWAPD ? work_on_pair(&now) : do_other(&now);
}

bool mbd_dpu_is_quiet(const dpu_launch *launch, const dpu_thread *thread) {
    const dpu_instruction *instruction = &launch->instructions[thread->op - launch->ops];
    const dpu_opcode opcode = instruction->opcode;
    const int bit = bit_number(instruction, thread);
    if (opcode == OP_ACQUIRE)
        return launch->core->locked[bit];
    if (opcode == OP_BOOT || opcode == OP_RESUME)
        return bit < MBD_DPU_MAX_THREADS && launch->core->threads[bit].state != THREAD_STOPPED;
    return opcode < OP_SB || (opcode >= OP_MUL_STEP && opcode <= OP_CALL) ||
           opcode == OP_READ_RUN || opcode == OP_NOP;
}
