/* Making modelled DPUs, loading them, and moving data in and out. */
#include "dpu/model.h"

#include <inttypes.h>
#include <sys/sysinfo.h>

#include "base/options.h"

const char *mbd_dpu_hazard_rule_name(mbd_dpu_hazard_rule rule) {
    static const char *const names[] = {"H0", "H1", "H2"};
    return (size_t)rule < MBD_COUNT(names) ? names[rule] : NULL;
}

/* Registers start with junk, as they may on hardware. It is no address in any memory. */
static void power_on(dpu_thread *thread, uint32_t number) {
    for (uint32_t i = 0; i < DPU_GENERAL_REGISTERS; i++)
        thread->registers[i] = 0xdead0000 | number << 8 | i;
    thread->registers[DPU_ONE] = 1;
    thread->registers[DPU_LNEG] = UINT32_MAX;
    thread->registers[DPU_MNEG] = 1U << 31;
    for (int i = DPU_ID; i < DPU_REGISTERS; i++)
        thread->registers[i] = number << (i - DPU_ID);
}

mbd_status mbd_dpu_model_create(int dpus, mbd_dpu_model **model, mbd_error *error) {
    MBD_REQUIRE(model, error);
    *model = NULL;
    if (dpus < 1 || dpus > MBD_DPU_MAX_DPUS)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the number of DPUs is %d, outside 1 to %d",
                        dpus, MBD_DPU_MAX_DPUS);
    const size_t bytes = sizeof **model + (size_t)dpus * sizeof(struct dpu_unit);
    mbd_dpu_model *made = calloc(1, bytes);
    if (!made)
        return MBD_FAIL_MEMORY(error, bytes);
    for (; made->count < dpus; made->count++) {
        struct dpu_unit *unit = &made->units[made->count];
        if (mbd_pages_reserve(MBD_DPU_MRAM_BYTES + DPU_MAX_WRAM_BYTES, &unit->memory, error) !=
            MBD_OK) {
            mbd_error_prefix(error, "DPU %d of %d", made->count, dpus);
            mbd_dpu_model_close(made);
            return MBD_ERROR_MEMORY;
        }
        unit->core.wram = unit->memory->data;
        unit->core.mram = unit->core.wram + DPU_MAX_WRAM_BYTES;
        unit->core.counter_mode = COUNT_CYCLES;
        for (uint32_t number = 0; number < MBD_DPU_MAX_THREADS; number++)
            power_on(&unit->core.threads[number], number);
    }
    *model = made;
    return MBD_OK;
}

static void unload(mbd_dpu_model *model) {
    mbd_dpu_program_close(model->program);
    free(model->instructions);
    free(model->ops);
    model->ops = NULL;
    free(model->rows);
}

void mbd_dpu_model_close(mbd_dpu_model *model) {
    if (!model)
        return;
    for (int dpu = 0; dpu < model->count; dpu++)
        mbd_owner_release(&model->units[dpu].memory->owner);
    unload(model);
    free(model);
}

mbd_status mbd_dpu_model_check_room(const mbd_dpu_model *model, int64_t bytes_per_dpu,
                                    mbd_error *error) {
    MBD_REQUIRE(model, error);
    struct sysinfo machine;
    if (sysinfo(&machine) != 0)
        return MBD_OK;
    const int64_t room = (int64_t)(machine.totalram + machine.totalswap) * machine.mem_unit;
    if (bytes_per_dpu > room / model->count)
        return MBD_FAIL(error, MBD_ERROR_MEMORY,
                        "out of memory: %d modelled DPUs of %" PRId64
                        " bytes each would take more than this machine's %" PRId64,
                        model->count, bytes_per_dpu, room);
    return MBD_OK;
}

static bool has_dpu(const mbd_dpu_model *model, int dpu) {
    return model && dpu >= 0 && dpu < model->count;
}

static uint8_t *memory_of(const mbd_dpu_model *model, int dpu, mbd_dpu_space space) {
    return space == MBD_DPU_WRAM ? model->units[dpu].core.wram : model->units[dpu].core.mram;
}

uint8_t *mbd_dpu_model_memory(const mbd_dpu_model *model, int dpu, mbd_dpu_space space) {
    return has_dpu(model, dpu) && (space == MBD_DPU_WRAM || space == MBD_DPU_MRAM)
               ? memory_of(model, dpu, space)
               : NULL;
}

const mbd_dpu_counts *mbd_dpu_model_counts(const mbd_dpu_model *model, int dpu) {
    return has_dpu(model, dpu) ? &model->units[dpu].core.counts : NULL;
}

const mbd_dpu_profile_row *mbd_dpu_model_profile(const mbd_dpu_model *model, int *rows) {
    *rows = model->row_count;
    return model->rows;
}

mbd_status mbd_dpu_model_load(mbd_dpu_model *model, const mbd_dpu_program *program,
                              mbd_error *error) {
    MBD_REQUIRE(model, error);
    MBD_REQUIRE(program, error);
    int64_t data_bytes = 0;
    for (int i = 0; i < program->segment_count; i++)
        data_bytes += program->segments[i].bytes;
    MBD_TRY(mbd_dpu_model_check_room(model, data_bytes, error));
    const size_t count = (size_t)program->info.instructions;
    dpu_instruction *instructions = calloc(count + 1, sizeof *instructions);
    mbd_dpu_profile_row *rows = calloc(count, sizeof *rows);
    if (!instructions || !rows) {
        free(instructions);
        free(rows);
        return MBD_FAIL_MEMORY(error, count * (sizeof *instructions + sizeof *rows));
    }
    for (size_t i = 0; i <= count; i++)
        instructions[i] = mbd_dpu_decode(i < count ? program->code[i] : UINT64_MAX);
    mbd_owner *kept = mbd_owner_retain((mbd_owner *)&program->owner);
    unload(model);
    model->program = (mbd_dpu_program *)kept;
    model->instructions = instructions;
    model->rows = rows;
    model->row_count = 0;
    for (int dpu = 0; dpu < model->count; dpu++)
        for (int i = 0; i < program->segment_count; i++) {
            const dpu_segment *segment = &program->segments[i];
            memcpy(memory_of(model, dpu, segment->space) + segment->address, segment->data,
                   segment->bytes);
        }
    return MBD_OK;
}

mbd_status mbd_dpu_check_loaded(const mbd_dpu_model *model, mbd_error *error) {
    MBD_REQUIRE(model, error);
    return model->program ? MBD_OK : MBD_FAIL(error, MBD_ERROR_ARGUMENT, "no program is loaded");
}

static mbd_status check_transfer(const mbd_dpu_model *model, int dpu, const char *name,
                                 size_t offset, size_t bytes, const mbd_dpu_symbol **symbol,
                                 mbd_error *error) {
    MBD_TRY(mbd_dpu_check_loaded(model, error));
    if (!has_dpu(model, dpu))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there is no DPU %d: they are 0 to %d", dpu,
                        model->count - 1);
    MBD_TRY(mbd_dpu_program_find(model->program, name, symbol, error));
    const mbd_dpu_symbol *found = *symbol;
    if (!found->host_visible)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the host cannot reach '%s', which is in neither MRAM nor .dpu_host", name);
    if (offset > found->bytes || bytes > found->bytes - offset)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%zu bytes from offset %zu do not fit the %" PRIu32 " bytes of '%s'", bytes,
                        offset, found->bytes, name);
    const int word = found->space == MBD_DPU_MRAM ? 8 : 4;
    if (((found->address + offset) | bytes) % (size_t)word)
        return MBD_FAIL(
            error, MBD_ERROR_ARGUMENT,
            "a transfer of %zu bytes at address %zu, in '%s': both must be multiples of %d", bytes,
            found->address + offset, name, word);
    return MBD_OK;
}

mbd_status mbd_dpu_model_write(mbd_dpu_model *model, int dpu, const char *symbol, size_t offset,
                               const void *data, size_t bytes, mbd_error *error) {
    MBD_REQUIRE(data, error);
    const int first = dpu == MBD_DPU_ALL ? 0 : dpu;
    const mbd_dpu_symbol *found = NULL;
    MBD_TRY(check_transfer(model, first, symbol, offset, bytes, &found, error));
    if (dpu == MBD_DPU_ALL)
        MBD_TRY(mbd_dpu_model_check_room(model, (int64_t)bytes, error));
    for (int i = first; i < (dpu == MBD_DPU_ALL ? model->count : dpu + 1); i++)
        memcpy(memory_of(model, i, found->space) + found->address + offset, data, bytes);
    return MBD_OK;
}

mbd_status mbd_dpu_model_read(const mbd_dpu_model *model, int dpu, const char *symbol,
                              size_t offset, void *data, size_t bytes, mbd_error *error) {
    MBD_REQUIRE(data, error);
    const mbd_dpu_symbol *found = NULL;
    MBD_TRY(check_transfer(model, dpu, symbol, offset, bytes, &found, error));
    memcpy(data, memory_of(model, dpu, found->space) + found->address + offset, bytes);
    return MBD_OK;
}
