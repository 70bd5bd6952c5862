/* membound dpu asm|disasm|run */
#include "dpu_job.h"
#include "io/text_file.h"
#include "paths.h"
#include "progress.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Outputs ---- */

enum { MOST_OUTPUTS = MOST_REPEATS + 3 };

static int list_outputs(const dpu_job *dpu, const char *paths[MOST_OUTPUTS]) {
    static const option_id named[] = {OPTION_DPU_OUTPUT, OPTION_DPU_STATS};
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(named); i++)
        if (dpu->work->given[named[i]].text)
            paths[count++] = dpu->work->given[named[i]].text;
    for (int i = 0; i < dpu->place_count; i++)
        if (dpu->places[i].option == OPTION_DPU_GET && dpu->places[i].file)
            paths[count++] = dpu->places[i].file;
    return count;
}

static void note_input(void *context, const char *path) {
    dpu_job *dpu = context;
    const char *outputs[MOST_OUTPUTS];
    for (int i = list_outputs(dpu, outputs); i-- > 0 && !dpu->spoils_input;) {
        dpu->spoils_input = strcmp(path, "-") == 0 ? is_file_behind(outputs[i], fileno(stdin))
                                                   : same_file(outputs[i], path);
        if (dpu->spoils_input)
            report("%s would overwrite the input %s: choose another name", outputs[i], path);
    }
}

static bool check_outputs(dpu_job *dpu) {
    const char *outputs[MOST_OUTPUTS];
    const int count = list_outputs(dpu, outputs);
    for (int i = 0; i < count; i++) {
        if (!check_writable(outputs[i]))
            return false;
        for (int before = 0; before < i; before++)
            if (same_destination(outputs[before], outputs[i]))
                return FAIL("two outputs both name %s", outputs[i]);
    }
    for (int i = 0; i < dpu->place_count; i++)
        if (dpu->places[i].option != OPTION_DPU_GET)
            note_input(dpu, dpu->places[i].file);
    return !dpu->spoils_input;
}

/* ---- Getting the program ---- */

static const char tasklets_name[] = "NR_TASKLETS";

typedef struct define_list {
    mbd_dpu_define each[MOST_REPEATS + 2];
    int count;
} define_list;

/* A number is written as it would be in the source. */
static bool read_define(const job *work, const char *text, define_list *defines) {
    const char *equals = text + strcspn(text, "=");
    char *end = NULL;
    errno = 0;
    const int64_t value = *equals ? strtoll(equals + 1, &end, 0) : 1;
    if (end && (errno || *end || end == equals + 1))
        return FAIL_USAGE(work->command->name,
                          "--define takes NAME or NAME=N, with N such as 12 or 0xff, not '%s'",
                          text);
    const char *name = strndup(text, (size_t)(equals - text));
    defines->each[defines->count++] = (mbd_dpu_define){name, value};
    return name || FAIL("out of memory");
}

static bool assemble_with(dpu_job *dpu, define_list *defines) {
    job *work = dpu->work;
    const mbd_dpu_chip chip = (mbd_dpu_chip)work->given[OPTION_DPU_CHIP].integer;
    const int64_t tasklets = work->given[OPTION_DPU_TASKLETS].integer;
    if (tasklets > mbd_dpu_chip_describe(chip)->threads)
        return FAIL_USAGE(work->command->name,
                          "--tasklets is %" PRId64 ", but a %s DPU has %d threads", tasklets,
                          mbd_dpu_chip_describe(chip)->name, mbd_dpu_chip_describe(chip)->threads);
    defines->each[defines->count] = (mbd_dpu_define){tasklets_name, tasklets};

    mbd_dpu_source sources[MOST_REPEATS + 1];
    int count = 0;
    FOR_EACH_VALUE (path, work, work->command->options[0])
        sources[count++] = (mbd_dpu_source){.name = path->text};
    mbd_dpu_assemble_options options = MBD_DPU_ASSEMBLE_OPTIONS_INIT;
    options.chip = chip;
    options.defines = defines->each;
    options.define_count = defines->count + (tasklets > 0);
    options.on_file = note_input;
    options.context = dpu;
    return succeeded(mbd_dpu_assemble(sources, count, &options, &dpu->program, &work->error),
                     &work->error) &&
           !dpu->spoils_input;
}

static bool assemble(dpu_job *dpu) {
    define_list defines = {.count = 0};
    bool done = true;
    FOR_EACH_VALUE (define, dpu->work, OPTION_DPU_DEFINE)
        done = done && read_define(dpu->work, define->text, &defines);
    done = done && assemble_with(dpu, &defines);
    for (int i = 0; i < defines.count; i++)
        free((char *)defines.each[i].name);
    return done;
}

static bool open_program(dpu_job *dpu) {
    job *work = dpu->work;
    const char *path = work->given[work->command->options[0]].text;
    note_input(dpu, path);
    return !dpu->spoils_input &&
           succeeded(mbd_dpu_program_open(path, &dpu->program, &work->error), &work->error);
}

/* A pipe can be read only once, so it is taken to hold source. */
static bool find_if_elf(const char *path, bool *is_elf) {
    struct stat status;
    if (stat(path, &status) != 0)
        return FAIL("cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return true;
    FILE *file = fopen(path, "rb");
    if (!file)
        return FAIL("cannot open %s: %s", path, strerror(errno));
    char magic[4];
    *is_elf = fread(magic, sizeof magic, 1, file) && memcmp(magic, "\177ELF", 4) == 0;
    const bool done = !ferror(file) || FAIL("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    return done;
}

static bool open_or_assemble(dpu_job *dpu) {
    const option_value *given = dpu->work->given, *path = &given[OPTION_DPU_PROGRAM_OR_SOURCE];
    bool is_elf = false;
    if (!find_if_elf(path->text, &is_elf))
        return false;
    if (!is_elf)
        return assemble(dpu);
    if (path->next || given[OPTION_DPU_DEFINE].text || given[OPTION_DPU_CHIP].text)
        return FAIL_USAGE(dpu->work->command->name,
                          "%s is already assembled, so it takes no sources, --define or --chip",
                          path->text);
    if (!open_program(dpu))
        return false;
    const mbd_dpu_symbol *tasklets = NULL;
    if (given[OPTION_DPU_TASKLETS].text &&
        mbd_dpu_program_find(dpu->program, tasklets_name, &tasklets, NULL) == MBD_OK &&
        tasklets->address != given[OPTION_DPU_TASKLETS].integer)
        return FAIL("%s was assembled for %" PRIu32 " tasklets; to change that, run its source",
                    path->text, tasklets->address);
    return true;
}

/* ---- The commands ---- */

static bool write_program(dpu_job *dpu) {
    job *work = dpu->work;
    if (!assemble(dpu))
        return false;
    signals_hold();
    const mbd_status status =
        mbd_dpu_program_save(dpu->program, work->given[OPTION_DPU_OUTPUT].text, &work->error);
    signals_release();
    return succeeded(status, &work->error);
}

static bool write_source(dpu_job *dpu) {
    job *work = dpu->work;
    const char *path = work->given[OPTION_DPU_OUTPUT].text;
    const bool listing = work->given[OPTION_DPU_LISTING].text;
    char *text = NULL;
    const bool done =
        open_program(dpu) &&
        succeeded(mbd_dpu_disassemble(dpu->program, listing, &text, &work->error), &work->error) &&
        text_deliver(path, text);
    free(text);
    return done;
}

static bool launch(dpu_job *dpu) {
    job *work = dpu->work;
    const option_value *given = work->given;
    mbd_dpu_run_options options = MBD_DPU_RUN_OPTIONS_INIT;
    options.hazard_rule = (mbd_dpu_hazard_rule)given[OPTION_DPU_HAZARD].integer;
    options.pedantic = given[OPTION_DPU_PEDANTIC].text;
    if (given[OPTION_DPU_CYCLE_LIMIT].text)
        options.cycle_limit = given[OPTION_DPU_CYCLE_LIMIT].integer;
    job_begin(work);
    if (!job_end(work, mbd_dpu_model_run(dpu->model, &options, &dpu->result, &work->error)))
        return false;
    if (given[OPTION_DPU_TASKLETS].text &&
        dpu->result.tasklets != given[OPTION_DPU_TASKLETS].integer)
        report("note: --tasklets only defines %s, and the threads that the program booted were %d",
               tasklets_name, dpu->result.tasklets);
    return true;
}

static bool run_program(dpu_job *dpu) {
    mbd_error *error = &dpu->work->error;
    const option_value *dpus = &dpu->work->given[OPTION_DPU_COPIES];
    dpu->dpus = dpus->text ? (int)dpus->integer : 1;
    return open_or_assemble(dpu) && dpu_find_places(dpu) &&
           succeeded(mbd_dpu_model_create(dpu->dpus, &dpu->model, error), error) &&
           succeeded(mbd_dpu_model_load(dpu->model, dpu->program, error), error) &&
           dpu_write_inputs(dpu) && launch(dpu) && dpu_save_outputs(dpu) && dpu_print_run(dpu);
}

static bool with_dpu_job(job *work, bool (*run)(dpu_job *dpu)) {
    dpu_job dpu = {.work = work};
    const bool done = dpu_parse_places(&dpu) && check_outputs(&dpu) && run(&dpu);
    for (int i = 0; i < dpu.place_count; i++)
        free(dpu.places[i].text);
    free(dpu.places);
    mbd_dpu_model_close(dpu.model);
    mbd_dpu_program_close(dpu.program);
    return done;
}

bool run_dpu_asm(job *work) {
    return with_dpu_job(work, write_program);
}

bool run_dpu_disasm(job *work) {
    return with_dpu_job(work, write_source);
}

bool run_dpu_run(job *work) {
    return with_dpu_job(work, run_program);
}
