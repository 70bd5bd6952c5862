/* The assembler's passes. */
#include <stdarg.h>
#include <stdio.h>

#include "base/options.h"
#include "dpu/assembler.h"

/* A pass after the second settles one more link of a chain of forward references. */
enum { MAX_PASSES = 10, MAX_SOURCES = 4096 };

void mbd_dpu_complain(dpu_assembler *as, const char *format, ...) {
    char cause[sizeof as->error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (!as->place.file)
        mbd_error_set(as->error, MBD_ERROR_CONTENT, 0, "%s", cause);
    else if (as->call.file)
        mbd_error_set(as->error, MBD_ERROR_CONTENT, 0, "%s:%d: %s (in a macro used at %s:%d)",
                      as->place.file, as->place.line, cause, as->call.file, as->call.line);
    else
        mbd_error_set(as->error, MBD_ERROR_CONTENT, 0, "%s:%d: %s", as->place.file, as->place.line,
                      cause);
}

void *mbd_dpu_keep(dpu_assembler *as, size_t bytes) {
    if (mbd_list_reserve(&as->allocations.items, &as->allocations.capacity,
                         as->allocations.count + 1, sizeof(void *), as->error) != MBD_OK)
        return NULL;
    void *memory = calloc(1, bytes);
    if (memory)
        as->allocations.items[as->allocations.count++] = memory;
    else
        (void)MBD_FAIL_MEMORY(as->error, bytes);
    return memory;
}

static mbd_status run_pass(dpu_assembler *as, const mbd_dpu_source *sources, int count) {
    as->unfinished = false;
    as->last_pass = as->pass == MAX_PASSES;
    as->work = as->expansions = 0;
    for (size_t i = 0; i < as->sections.count; i++)
        as->sections.items[i]->filled = 0;
    for (as->unit = 0; as->unit < count; as->unit++) {
        as->stacked_sections = 0;
        MBD_TRY(mbd_dpu_enter_section(as, span_of(".text"), span_of("")));
        MBD_TRY(mbd_dpu_run_source(as, &sources[as->unit]));
    }
    /* What follows belongs to no source. */
    as->place.file = NULL;
    return MBD_OK;
}

/* The free MRAM begins at an empty section after all others. The SDK's start-up code declares its
 * symbol and leaves the place to the linker, so a source's own label of that name is skipped. */
static mbd_status mark_mram_heap(dpu_assembler *as) {
    dpu_value here;
    MBD_TRY(mbd_dpu_enter_section(as, span_of(".mram"), span_of("")));
    as->section->turn = TURN_LAST;
    MBD_TRY(mbd_dpu_here(as, &here));
    return mbd_dpu_give(as, DPU_MRAM_HEAP, here);
}

static mbd_status assemble(dpu_assembler *as, const mbd_dpu_source *sources, int count,
                           mbd_dpu_program **program) {
    as->pass = 1;
    as->unit = count;
    for (int i = 0; i < as->options.define_count; i++) {
        const mbd_dpu_define *define = &as->options.defines[i];
        MBD_REQUIRE(define->name, as->error);
        MBD_TRY(mbd_dpu_give(as, define->name, (dpu_value){.number = define->value}));
    }
    MBD_TRY(mark_mram_heap(as));
    MBD_TRY(run_pass(as, sources, count));
    MBD_TRY(mbd_dpu_lay_out(as));
    do {
        as->pass++;
        MBD_TRY(run_pass(as, sources, count));
    } while (as->unfinished && !as->last_pass);
    uint8_t *elf = NULL;
    size_t bytes = 0;
    MBD_TRY(mbd_dpu_write_elf(as, &elf, &bytes));
    return mbd_dpu_program_adopt(elf, bytes, program, as->error);
}

static mbd_status check_sources(const mbd_dpu_source *sources, int count, int least,
                                mbd_error *error) {
    if (count < least || count > MAX_SOURCES)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the number of sources is %d, outside %d to %d",
                        count, least, MAX_SOURCES);
    for (int i = 0; i < count; i++) {
        MBD_REQUIRE(sources, error);
        MBD_REQUIRE(sources[i].name, error);
    }
    return MBD_OK;
}

mbd_status mbd_dpu_assemble(const mbd_dpu_source *sources, int source_count,
                            const mbd_dpu_assemble_options *options, mbd_dpu_program **program,
                            mbd_error *error) {
    MBD_REQUIRE(program, error);
    *program = NULL;
    dpu_assembler as = {.options = MBD_DPU_ASSEMBLE_OPTIONS_INIT, .error = error};
    MBD_READ_OPTIONS(as.options, options, error);
    MBD_TRY(check_sources(sources, source_count, 1, error));
    MBD_TRY(check_sources(as.options.includes, as.options.include_count, 0, error));
    if (as.options.define_count > 0)
        MBD_REQUIRE(as.options.defines, error);
    if (!mbd_dpu_chip_describe(as.options.chip))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there is no chip %d", (int)as.options.chip);

    const mbd_status status = assemble(&as, sources, source_count, program);
    for (size_t i = 0; i < as.allocations.count; i++)
        free(as.allocations.items[i]);
    free(as.allocations.items);
    free(as.symbols.items);
    free(as.sections.items);
    mbd_dictionary_clear(&as.names);
    return status;
}
