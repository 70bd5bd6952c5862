#include "program.h"

#include "relay.h"

bool program_read_options(const job *work, mbd_profile_options *options) {
    const option_value *given = work->given;
    const char *name = work->command->name;
    if (!given[OPTION_COMMAND].text == !given[OPTION_PID].text)
        return FAIL_USAGE(name, "%s needs either a program to run, after --, or --pid", name);
    options->command = given[OPTION_COMMAND].words;
    options->process = (int)given[OPTION_PID].integer;
    options->sampler = (mbd_sampler)given[OPTION_SAMPLER].integer;
    options->period = given[OPTION_PERIOD].integer;
    options->seconds = given[OPTION_SECONDS].real;
    if (given[OPTION_RATE].text)
        options->rate = (int)given[OPTION_RATE].integer;
    return true;
}

bool program_wait(job *work, mbd_profile *profile, int *status) {
    *status = 0;
    if (!work->given[OPTION_COMMAND].text)
        return true;
    const mbd_status waited = mbd_profile_wait(profile, status, &work->error);
    relay_begin(0); /* its pid may be another's from now on */
    return succeeded(waited, &work->error);
}
