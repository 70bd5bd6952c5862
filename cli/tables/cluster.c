#include "cluster.h"

#include <membound/mpi.h>
#include <membound/text.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static mbd_mpi_group *group;
static const char *command_name;
static mbd_error held; /* this rank's own failure, until the ranks agree on one */

static bool asks_for_mpi(char *const *words) {
    const command_spec *command = command_find(*words);
    const char *option = option_specs[OPTION_DEVICE].name;
    bool takes_device = false;
    for (const option_id *id = command ? command->options : NULL; id && *id; id++)
        takes_device |= *id == OPTION_DEVICE;
    bool asked = false;
    for (char *const *word = words + 1; takes_device && *word && strcmp(*word, "--") != 0; word++) {
        if (arguments_is_help(*word))
            return false;
        if (strncmp(*word, option, strlen(option)) != 0)
            continue;
        const char *rest = *word + strlen(option);
        asked |= *rest ? strcmp(rest, "=mpi") == 0 : word[1] && strcmp(word[1], "mpi") == 0;
    }
    return asked;
}

bool cluster_start(char *const *words) {
    if (!asks_for_mpi(words))
        return true;
    mbd_error error;
    if (!succeeded(mbd_mpi_start(&group, &error), &error))
        return false;
    command_name = *words;
    report_hold(&held);
    return true;
}

bool cluster_is_on(void) {
    return group != NULL;
}

bool cluster_only_serves(void) {
    return group && mbd_mpi_describe(group)->rank > 0;
}

static bool check_usage(const job *work) {
    static const option_id others[] = {OPTION_PRELOAD, OPTION_PACK_LOOKUP, OPTION_RESIDENCE,
                                       OPTION_DPUS,    OPTION_KERNEL,      OPTION_HAZARD_RULE};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (work->given[others[i]].text)
            return FAIL_USAGE(command_name, "%s does not go with --device mpi",
                              option_specs[others[i]].name);
    return true;
}

static mbd_status print_shared_options(FILE *out, void *context, mbd_error *error) {
    (void)error;
    const job *work = context;
    const char *separator = "";
    for (const option_id *id = work->command->options; *id; id++) {
        const option_spec *spec = &option_specs[*id];
        const char *value = work->given[*id].text;
        const bool is_own = *id == OPTION_FILE || *id == OPTION_THREADS || *id == OPTION_MEMORY ||
                            *id == OPTION_NO_HOT_TIER || *id == OPTION_DEVICE;
        if (!value || is_own)
            continue;
        fprintf(out, "%s%s%s%s", separator, spec->name, spec->kind == VALUE_NONE ? "" : " ",
                spec->kind == VALUE_NONE ? "" : value);
        separator = " ";
    }
    return MBD_OK;
}

/* Only rank 0's options are acted on, so another's must not differ unnoticed. */
static bool match_options(job *work) {
    mbd_error *error = &work->error;
    char *text = NULL;
    const bool same =
        succeeded(mbd_mpi_match(group, "their command", command_name, error), error) &&
        succeeded(mbd_text_make(print_shared_options, work, &text, NULL, error), error) &&
        succeeded(mbd_mpi_match(group, "their options", text, error), error);
    free(text);
    return same;
}

/* Ranks that the launcher has not bound to CPUs of their own divide them. */
static bool share_threads(job *work) {
    const int threads = mbd_threads() / mbd_mpi_describe(group)->sharers;
    return work->given[OPTION_THREADS].text ||
           succeeded(mbd_set_threads(threads ? threads : 1, &work->error), &work->error);
}

bool cluster_run(job *work) {
    if (!check_usage(work) || !match_options(work) || !share_threads(work))
        return false;
    if (!cluster_only_serves())
        return work->command->run(work);
    const bool opened = work->given[OPTION_LAYER].text
                            ? job_open_file(work) && cluster_open_layer_table(work)
                            : job_open_table(work);
    return opened && succeeded(mbd_mpi_serve(group, &work->error), &work->error);
}

mbd_status cluster_open_file(job *work) {
    return mbd_mpi_file_open(group, work->given[OPTION_FILE].text, &work->file, &work->error);
}

mbd_status cluster_open_table(job *work, const mbd_open_options *options) {
    mbd_mpi_options spread = MBD_MPI_OPTIONS_INIT;
    spread.whole_rows = work->given[OPTION_WHOLE_ROWS].text != NULL;
    spread.check_files = true;
    return mbd_mpi_file_table(group, work->file, options, &spread, &work->table, &work->error);
}

bool cluster_open_layer_table(job *work) {
    char name[MBD_MAX_ENGRAM_NAME];
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    options.tensor = name;
    options.memory = work->given[OPTION_MEMORY].integer;
    options.no_hot_tier = work->given[OPTION_NO_HOT_TIER].text != NULL;
    mbd_error *error = &work->error;
    return succeeded(mbd_file_engram_table_name(work->file, work->given[OPTION_LAYER].integer, name,
                                                error),
                     error) &&
           succeeded(cluster_open_table(work, &options), error);
}

bool cluster_finish(bool done) {
    if (!group)
        return done;
    const mbd_mpi_group_info *info = mbd_mpi_describe(group);
    /* Wrong usage travels as EINVAL, so that every rank exits with the same status. */
    held.system_error = failure_status() == EXIT_USAGE ? EINVAL : 0;
    if (!done && !info->failures)
        (void)mbd_mpi_agree(group, MBD_ERROR_ARGUMENT, &held);
    else if (done && info->rank == 0)
        done = mbd_mpi_serve(group, &held) == MBD_OK;
    const mbd_error *failure = info->failures ? &info->failure : &held;
    report_hold(NULL);
    if (!done && failure->status == MBD_ERROR_ARGUMENT && failure->system_error == EINVAL)
        report_usage(command_name, "%s", failure->message);
    else if (!done)
        report("%s", failure->message);
    mbd_mpi_leave(group);
    return done;
}

json_t *json_of_mpi(void) {
    mbd_mpi_calls calls;
    char name[128];
    mbd_error error;
    return mbd_mpi_load(NULL, &calls, name, &error) == MBD_OK
               ? json_pack("{s:s, s:s}", "name", "mpi", "model", name)
               : json_pack("{s:s, s:s}", "name", "mpi", "unavailable", error.message);
}
