/* Sampling a program's memory accesses, and reading the captures of perf. */
#ifndef MEMBOUND_PROFILE_H
#define MEMBOUND_PROFILE_H

#include <membound/trace.h>

MBD_BEGIN_DECLS

typedef enum mbd_sampler {
    MBD_SAMPLER_AUTO = 0, /* the first of the rest that works */
    MBD_SAMPLER_SPE,
    MBD_SAMPLER_PEBS,
    MBD_SAMPLER_IBS,
    MBD_SAMPLER_TIMER,  /* a perf event; addresses are rebuilt from registers */
    MBD_SAMPLER_PTRACE, /* the same, where perf events are forbidden */
    MBD_SAMPLER_END,
} mbd_sampler;

/* Such as "spe"; NULL past the last. */
MBD_API const char *mbd_sampler_name(mbd_sampler sampler);

#define MBD_MAX_SAMPLE_RATE 100000

typedef struct mbd_profile_options {
    size_t size;
    /* The program to start, found through PATH, and its arguments, ending with NULL. It inherits
     * the caller's streams, environment and signal dispositions. */
    char *const *command;
    int process; /* or a running one to attach to */
    mbd_sampler sampler;
    int rate;       /* samples a second of a thread's CPU time, for timer and ptrace: 1000 */
    int64_t period; /* operations between hardware samples; 0 for the sampler's default */
    double seconds; /* stop sampling after so long; 0 for when the program ends */
    /* The path of libmembound-allocations.so, to name large allocations of a `command` by the call
     * that made them. */
    const char *allocations;
    bool paced; /* for mbd_profile_set_pace, at the price of three perf events in place of one */
} mbd_profile_options;
#define MBD_PROFILE_OPTIONS_INIT \
    { .size = sizeof(mbd_profile_options), .rate = 1000 }

/* A program that is being sampled, with its threads and children. All calls must come from one
 * thread. Whatever happens to the caller, the program keeps running. */
typedef struct mbd_profile mbd_profile;

/* Chooses a sampler, and then starts or attaches to the program. On failure no program has run. */
MBD_API mbd_status mbd_profile_start(const mbd_profile_options *options, mbd_profile **profile,
                                     mbd_error *error);

MBD_API int mbd_profile_process(const mbd_profile *profile);

/* The source as it stands, valid until the next call. */
MBD_API const mbd_source *mbd_profile_source(const mbd_profile *profile);

/* Samples for up to a quarter of a second. Give every call the same sink. `*more` is false once
 * the program has ended or the time is up. Samples are lost if calls are seconds apart. */
MBD_API mbd_status mbd_profile_poll(mbd_profile *profile, const mbd_sink *sink, bool *more,
                                    mbd_error *error);

typedef enum mbd_pace {
    MBD_PACE_STEADY = 0,
    MBD_PACE_RESTING, /* no samples, though mappings and processes are followed */
    MBD_PACE_HURRIED, /* twenty times the rate, up to 10 kHz; weights shrink to match */
} mbd_pace;

/* A timer costs a thread time at each context switch, whatever its rate. So a program that often
 * sleeps is best sampled in bursts. Only the timer can change its pace, and only if it is `paced`:
 * otherwise this does nothing and returns false. */
MBD_API bool mbd_profile_set_pace(mbd_profile *profile, mbd_pace pace);

/* Stops sampling, and gives the sink all that is left. The program goes on. */
MBD_API mbd_status mbd_profile_stop(mbd_profile *profile, const mbd_sink *sink, mbd_error *error);

/* Waits for a `command` to end, and gives its status as waitpid does. Without this call, that is
 * left to the caller. */
MBD_API mbd_status mbd_profile_wait(mbd_profile *profile, int *status, mbd_error *error);

/* Stops sampling if need be. Accepts NULL. */
MBD_API void mbd_profile_close(mbd_profile *profile);

/* Gives `sink` all of a trace, or of a perf.data file with data addresses, in file or pipe form.
 * "-" is standard input. Otherwise as mbd_trace_replay. */
MBD_API mbd_status mbd_capture_replay(const char *path, const mbd_sink *sink, bool *complete,
                                      mbd_error *error);

MBD_END_DECLS
#endif
