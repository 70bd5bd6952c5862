/* DPU assembly and ELF files: a program runs, and its disassembly assembles to the same program. */
#include "fuzz.h"

#include "dpu/program.h"

enum { MOST_CYCLES = 2000, MOST_BYTES = 1 << 16 };

static mbd_status assemble(const char *text, mbd_dpu_chip chip, mbd_dpu_program **program) {
    static const mbd_dpu_source included = {"common.s",
                                            ".set shared, 7\n.macro twice a\n\\a\n\\a\n.endm\n", 0};
    mbd_dpu_assemble_options options = MBD_DPU_ASSEMBLE_OPTIONS_INIT;
    options.chip = chip;
    options.includes = &included;
    options.include_count = 1;
    /* A form feed starts a second source, which is linked with the first. */
    const char *cut = strchr(text, '\f');
    const mbd_dpu_source sources[] = {{"a.s", text, cut ? (size_t)(cut - text) : 0},
                                      {"b.s", cut ? cut + 1 : "", 0}};
    return mbd_dpu_assemble(sources, cut ? 2 : 1, &options, program, &failure);
}

/* Of the bytes that loading leaves in a memory that held zeros. */
static uint64_t digest_memory(const mbd_dpu_program *program, mbd_dpu_space space, size_t size) {
    uint8_t *memory = calloc(size + 1, 1);
    CHECK(memory);
    for (int i = 0; i < program->segment_count; i++)
        if (program->segments[i].space == space)
            memcpy(memory + program->segments[i].address, program->segments[i].data,
                   program->segments[i].bytes);
    const uint64_t sum = digest(0, memory, size);
    free(memory);
    return sum;
}

static void check_disassembly(const mbd_dpu_program *program, bool listing) {
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(program);
    char *text = NULL;
    MUST(mbd_dpu_disassemble(program, listing, &text, &failure));
    mbd_dpu_program *again = NULL;
    CHECK(!strchr(text, '\f') && !strchr(text, '\x1b'));
    if (assemble(text, info->chip, &again) != MBD_OK) {
        (void)puts(text);
        (void)fflush(stdout);
        fuzz_fail(__FILE__, __LINE__, "the disassembly assembles", failure.message);
    }
    free(text);
    const mbd_dpu_program_info *other = mbd_dpu_program_describe(again);
    CHECK(other->instructions == info->instructions);
    CHECK(memcmp(other->code, info->code, (size_t)info->instructions * sizeof *info->code) == 0);
    const size_t wram = (size_t)mbd_max(info->wram_bytes, other->wram_bytes);
    const size_t mram = (size_t)mbd_max(info->mram_bytes, other->mram_bytes);
    CHECK(digest_memory(program, MBD_DPU_WRAM, wram) == digest_memory(again, MBD_DPU_WRAM, wram));
    if (mram <= MOST_BYTES)
        CHECK(digest_memory(program, MBD_DPU_MRAM, mram) ==
              digest_memory(again, MBD_DPU_MRAM, mram));
    mbd_dpu_program_close(again);
}

static void run(const mbd_dpu_program *program, size_t choice) {
    mbd_dpu_model *model = NULL;
    MUST(mbd_dpu_model_create(1, &model, &failure));
    MUST(mbd_dpu_model_load(model, program, &failure));
    mbd_dpu_run_options options = MBD_DPU_RUN_OPTIONS_INIT;
    options.cycle_limit = MOST_CYCLES;
    options.hazard_rule = (mbd_dpu_hazard_rule)(choice % 3);
    options.pedantic = choice % 2;
    mbd_dpu_run_result result;
    if (accepted(mbd_dpu_model_run(model, &options, &result, &failure)))
        CHECK(result.total.cycles ==
              result.total.instructions + result.total.hazard_cycles + result.total.idle_cycles);
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(program);
    for (int i = 0; i < info->symbol_count && i < 8; i++) {
        uint64_t last = 0;
        (void)accepted(mbd_dpu_model_read(model, 0, info->symbols[i].name,
                                          info->symbols[i].bytes - sizeof last, &last, sizeof last,
                                          &failure));
    }
    mbd_dpu_model_close(model);
}

/* Some inputs only, since each takes several times as long as reading the program. */
static void use_program(mbd_dpu_program *program, const uint8_t *data, size_t size) {
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(program);
    const uint64_t choice = digest(DIGEST_START, data, size) >> 56;
    if (choice % 4 == 0)
        run(program, choice / 4);
    else if (choice % 4 == 1 && info->elf_bytes <= MOST_BYTES)
        check_disassembly(program, choice / 4 % 2);
    mbd_dpu_program_close(program);
}

void fuzz_dpu_assembly(const uint8_t *data, size_t size) {
    char *text = text_copy(data, size);
    mbd_dpu_program *program = NULL;
    const bool assembled = accepted(assemble(text, (mbd_dpu_chip)(size % 2), &program));
    free(text);
    if (assembled)
        use_program(program, data, size);
}

void fuzz_dpu_elf(const uint8_t *data, size_t size) {
    mbd_dpu_program *program = NULL;
    if (size && accepted(mbd_dpu_program_from_elf(data, size, &program, &failure)))
        use_program(program, data, size);
}
