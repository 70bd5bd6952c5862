#include "device/placing.h"

#include <stdio.h>
#include <string.h>

const char *mbd_placing_option(const mbd_placing *placing, const char *name) {
    for (size_t i = 0; i < placing->option_count; i++)
        if (strcmp(placing->options[i].name, name) == 0)
            return placing->options[i].value;
    return NULL;
}

mbd_status mbd_placing_choose(const mbd_placing *placing, const char *name,
                              const char *const *words, int *chosen, mbd_error *error) {
    const char *value = mbd_placing_option(placing, name);
    char known[128] = "";
    for (*chosen = 0; words[*chosen]; ++*chosen) {
        if (!value || strcmp(value, words[*chosen]) == 0)
            return MBD_OK;
        const char *gap = *chosen == 0 ? "" : words[*chosen + 1] ? ", " : " or ";
        const size_t used = strlen(known);
        (void)snprintf(known + used, sizeof known - used, "%s%s", gap, words[*chosen]);
    }
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s must be %s on this device, not '%s'", name,
                    known, value);
}

mbd_status mbd_placing_progress(mbd_progress progress, int64_t rows_done, int64_t rows,
                                mbd_error *error) {
    if (progress.report && !progress.report(progress.context, (uint64_t)rows_done, (uint64_t)rows))
        return MBD_FAIL(error, MBD_ERROR_CANCELLED, "the move was cancelled");
    return MBD_OK;
}
