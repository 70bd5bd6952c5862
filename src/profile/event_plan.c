#include "profile/event_plan.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/arith.h"
#include "platform/sysfs.h"
#include "profile/scribe.h"

enum {
    KIB = 1024,
    SPE_PERIOD = 1024, /* with the filter and the buffer, the settings of Ren and Peng */
    SPE_BUFFER = 1024 * KIB,
    SPE_L1_REFILL = 1 << 3,
    PEBS_PERIOD = 2003,
    PEBS_LEAST_LATENCY = 30,
    PEBS_STORES_PER_LOAD = 499, /* every store counts, but only some of the slow loads */
    IBS_PERIOD = 262160,        /* each sample is an interrupt, so about 10 kHz */
    IBS_PERIOD_STEP = 16,
    IBS_LEAST_PERIOD = 144,
    HURRY = 20,
    MOST_HURRIED_RATE = 10000,
};

#define STAMP (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID)
#define TICK (STAMP | PERF_SAMPLE_IP | PERF_SAMPLE_REGS_USER)
#define ACCESS \
    (STAMP | PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC)

static mbd_planned_event *add_event(mbd_event_plan *plan, uint64_t fields, uint64_t period,
                                    const mbd_cpu_set *cpus, size_t ring_bytes) {
    mbd_planned_event *event = &plan->events[plan->count++];
    event->attributes = (struct perf_event_attr){
        .size = sizeof event->attributes,
        .sample_period = period,
        .sample_type = fields,
        .inherit = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .sample_id_all = 1,
    };
    /* SPE's ticks convert exactly only to perf's own clock. */
    if (plan->sampler != MBD_SAMPLER_SPE) {
        event->attributes.use_clockid = 1;
        event->attributes.clockid = CLOCK_MONOTONIC;
    }
    event->cpus = *cpus;
    event->ring_bytes = ring_bytes;
    return event;
}

/* Adds a software event that reports mappings and threads from every CPU. Hardware events cannot:
 * they are silent on other kinds of core, and while a full buffer has them stopped. */
static struct perf_event_attr *add_tracker(mbd_event_plan *plan, const char *sysfs, uint64_t fields,
                                           size_t ring_bytes) {
    mbd_cpu_set cpus;
    mbd_present_cpus(sysfs, &cpus);
    struct perf_event_attr *event = &add_event(plan, fields, 1, &cpus, ring_bytes)->attributes;
    event->type = PERF_TYPE_SOFTWARE;
    event->config = PERF_COUNT_SW_DUMMY;
    event->mmap = event->mmap2 = event->mmap_data = 1;
    event->comm = event->comm_exec = event->task = 1;
    return event;
}

static uint64_t period_or(const mbd_profile_options *options, uint64_t usual) {
    return options->period > 0 ? (uint64_t)options->period : usual;
}

static mbd_status plan_spe(const char *sysfs, const mbd_profile_options *options,
                           mbd_event_plan *plan, mbd_error *error) {
    const uint64_t fields = STAMP | PERF_SAMPLE_CPU;
    uint64_t period = period_or(options, SPE_PERIOD);
    mbd_pmu pmu;
    char text[32];
    while (plan->count < MBD_MOST_PLANNED_EVENTS - 1) { /* a unit for each kind of core */
        (void)snprintf(text, sizeof text, "arm_spe_%zu", plan->count);
        if (!mbd_pmu_find(sysfs, text, &pmu))
            break;
        /* The driver would raise it without a word. */
        if (mbd_read_line(text, sizeof text, "%s/caps/min_interval", pmu.folder) &&
            period < strtoull(text, NULL, 10))
            period = strtoull(text, NULL, 10);
        mbd_planned_event *event = add_event(plan, fields, 0, &pmu.cpus, 64 * KIB);
        event->aux_bytes = SPE_BUFFER;
        event->attributes.type = pmu.type;
        MBD_TRY(mbd_pmu_set(&pmu, "ts_enable", 1, &event->attributes, error));
        MBD_TRY(mbd_pmu_set(&pmu, "jitter", 1, &event->attributes, error));
        MBD_TRY(mbd_pmu_set(&pmu, "load_filter", 1, &event->attributes, error));
        MBD_TRY(mbd_pmu_set(&pmu, "event_filter", SPE_L1_REFILL, &event->attributes, error));
    }
    if (plan->count == 0)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "this machine has no Arm SPE unit (arm_spe_0). It takes an arm64 server "
                        "that is not a VM, with `modprobe arm_spe_pmu` done and kpti=off");
    for (size_t i = 0; i < plan->count; i++)
        plan->events[i].attributes.sample_period = period;
    add_tracker(plan, sysfs, fields, 256 * KIB)->context_switch = 1;
    plan->traits = MBD_SOURCE_LEVELS | MBD_SOURCE_LATENCY_PARTS | MBD_SOURCE_MISSES_ONLY;
    (void)snprintf(plan->settings, sizeof plan->settings, "period %" PRIu64 ", loads that miss L1",
                   period);
    return MBD_OK;
}

static mbd_status plan_pebs_unit(const mbd_pmu *pmu, uint64_t period, mbd_event_plan *plan,
                                 mbd_error *error) {
    mbd_planned_event *loads = add_event(plan, ACCESS, period, &pmu->cpus, 256 * KIB);
    /* From Sapphire Rapids on, data sources are right only in a group with this event. */
    loads->has_leader = mbd_pmu_has(pmu, "events/mem-loads-aux");
    if (loads->has_leader) {
        loads->leader = loads->attributes;
        loads->leader.sample_period = 0;
        MBD_TRY(mbd_pmu_set_event(pmu, "mem-loads-aux", &loads->leader, error));
    }
    loads->attributes.precise_ip = 2;
    MBD_TRY(mbd_pmu_set_event(pmu, "mem-loads", &loads->attributes, error));
    MBD_TRY(mbd_pmu_set(pmu, "ldlat", PEBS_LEAST_LATENCY, &loads->attributes, error));
    if (!mbd_pmu_has(pmu, "events/mem-stores"))
        return MBD_OK;
    const uint64_t longest = INT64_MAX / PEBS_STORES_PER_LOAD;
    mbd_planned_event *stores =
        add_event(plan, ACCESS, (period < longest ? period : longest) * PEBS_STORES_PER_LOAD,
                  &pmu->cpus, 64 * KIB);
    stores->attributes.precise_ip = 2;
    plan->traits |= MBD_SOURCE_STORES;
    return mbd_pmu_set_event(pmu, "mem-stores", &stores->attributes, error);
}

static mbd_status plan_pebs(const char *sysfs, const mbd_profile_options *options,
                            mbd_event_plan *plan, mbd_error *error) {
    static const char *const units[] = {"cpu", "cpu_core", "cpu_atom", "cpu_lowpower"};
    const uint64_t period = period_or(options, PEBS_PERIOD);
    mbd_pmu pmu;
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        char depth[8];
        if (!mbd_pmu_find(sysfs, units[i], &pmu) || !mbd_pmu_has(&pmu, "events/mem-loads"))
            continue;
        if (mbd_read_line(depth, sizeof depth, "%s/caps/max_precise", pmu.folder) &&
            strtol(depth, NULL, 10) < 2)
            continue;
        MBD_TRY(plan_pebs_unit(&pmu, period, plan, error));
        if (i == 0) /* the cores are all of one kind */
            break;
    }
    if (plan->count == 0)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "this machine has no precise mem-loads event. PEBS takes an Intel CPU, "
                        "and most VMs hide it: use bare metal");
    (void)add_tracker(plan, sysfs, ACCESS, 128 * KIB);
    plan->traits |= MBD_SOURCE_LEVELS | MBD_SOURCE_MISSES_ONLY;
    (void)snprintf(plan->settings, sizeof plan->settings,
                   "period %" PRIu64 ", loads of over %d cycles", period, PEBS_LEAST_LATENCY);
    return MBD_OK;
}

static mbd_status plan_ibs(const char *sysfs, const mbd_profile_options *options,
                           mbd_event_plan *plan, mbd_error *error) {
    mbd_pmu pmu;
    if (!mbd_pmu_find(sysfs, "ibs_op", &pmu))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "this machine has no ibs_op unit. IBS takes an AMD CPU with it enabled in "
                        "the firmware, and most VMs hide it: use bare metal");
    uint64_t period = period_or(options, IBS_PERIOD) / IBS_PERIOD_STEP * IBS_PERIOD_STEP;
    if (period < IBS_LEAST_PERIOD)
        period = IBS_LEAST_PERIOD;
    struct perf_event_attr *event =
        &add_event(plan, ACCESS, period, &pmu.cpus, 256 * KIB)->attributes;
    event->type = pmu.type;
    const bool counts_operations = mbd_pmu_has(&pmu, "format/cnt_ctl");
    if (counts_operations)
        MBD_TRY(mbd_pmu_set(&pmu, "cnt_ctl", 1, event, error));
    /* The hardware cannot leave the kernel out. Newer drivers do that in software. */
    event->exclude_hv = 0;
    event->exclude_kernel = mbd_pmu_has(&pmu, "format/swfilt");
    if (event->exclude_kernel)
        MBD_TRY(mbd_pmu_set(&pmu, "swfilt", 1, event, error));
    (void)add_tracker(plan, sysfs, ACCESS, 128 * KIB);
    plan->traits = MBD_SOURCE_LEVELS | MBD_SOURCE_STORES;
    (void)snprintf(plan->settings, sizeof plan->settings, "period %" PRIu64 " %s", period,
                   counts_operations ? "operations" : "cycles");
    return MBD_OK;
}

static void make_timer(struct perf_event_attr *event, int64_t rate) {
    event->type = PERF_TYPE_SOFTWARE;
    event->config = PERF_COUNT_SW_TASK_CLOCK;
    event->sample_period = 1000000000 / (uint64_t)rate;
    event->sample_regs_user = mbd_general_registers(MBD_THIS_ARCHITECTURE);
}

/* There are two timers, since a new period would not reach the events that threads have inherited.
 *
 * An event that is off reports no mappings, and one that is scheduled costs a microsecond at each
 * context switch. So the tracker stays on, in the group of a timer that is mostly off: the kernel
 * then does not schedule it, but still reports to it (perf_iterate_ctx). */
static void add_paced_timers(mbd_event_plan *plan, const char *sysfs, int rate, size_t ring_bytes) {
    mbd_cpu_set cpus;
    mbd_present_cpus(sysfs, &cpus);
    const uint64_t fields = TICK | PERF_SAMPLE_PERIOD;
    make_timer(&add_event(plan, fields, 0, &cpus, ring_bytes)->attributes, rate);
    (void)add_tracker(plan, sysfs, STAMP, 128 * KIB);
    plan->events[plan->count - 1].follows_next = true;
    mbd_planned_event *hurried = add_event(plan, fields, 0, &cpus, ring_bytes);
    make_timer(&hurried->attributes, mbd_max(rate, mbd_min(HURRY * rate, MOST_HURRIED_RATE)));
    hurried->pace = MBD_PACE_HURRIED;
    plan->is_paced = true;
}

static mbd_status plan_timer(const char *sysfs, const mbd_profile_options *options,
                             mbd_event_plan *plan, mbd_error *error) {
    if (MBD_THIS_ARCHITECTURE == MBD_ARCHITECTURE_OTHER)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "addresses can be rebuilt from registers only on x86-64 and arm64");
    if (options->rate < 1 || options->rate > MBD_MAX_SAMPLE_RATE)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the rate is %d, and must be from 1 to %d",
                        options->rate, MBD_MAX_SAMPLE_RATE);
    /* About a second of samples, so that reading seldom takes a CPU from the program. */
    size_t ring_bytes = 256 * KIB;
    while (ring_bytes < (size_t)options->rate * 256 && ring_bytes < 4096 * KIB)
        ring_bytes *= 2;
    if (options->paced)
        add_paced_timers(plan, sysfs, options->rate, ring_bytes);
    else
        make_timer(add_tracker(plan, sysfs, TICK, ring_bytes), options->rate);
    plan->weight = MBD_WEIGHT_TIME;
    plan->traits = MBD_SOURCE_STORES;
    (void)snprintf(plan->settings, sizeof plan->settings, "%d Hz", options->rate);
    return MBD_OK;
}

mbd_status mbd_event_plan_make(const char *sysfs, const mbd_profile_options *options,
                               mbd_event_plan *plan, mbd_error *error) {
    *plan = (mbd_event_plan){.sampler = options->sampler, .weight = MBD_WEIGHT_LATENCY};
    switch (options->sampler) {
    case MBD_SAMPLER_SPE:
        return plan_spe(sysfs, options, plan, error);
    case MBD_SAMPLER_PEBS:
        return plan_pebs(sysfs, options, plan, error);
    case MBD_SAMPLER_IBS:
        return plan_ibs(sysfs, options, plan, error);
    case MBD_SAMPLER_TIMER:
        return plan_timer(sysfs, options, plan, error);
    default:
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "sampler %d uses no perf events",
                        (int)options->sampler);
    }
}

static mbd_status explain_denial(const mbd_event_plan *plan, const char *procfs, int process,
                                 int system_error, mbd_error *error) {
    char line[16];
    const bool known =
        mbd_read_line(line, sizeof line, "%s/sys/kernel/perf_event_paranoid", procfs);
    const long paranoia = known ? strtol(line, NULL, 10) : 0;
    const int allowed = plan->events[0].attributes.exclude_kernel ? 2 : 1;
    if (paranoia > allowed)
        return MBD_FAIL_IO(error, system_error,
                           "kernel.perf_event_paranoid is %ld: run `sysctl "
                           "kernel.perf_event_paranoid=%d` as root, or get CAP_PERFMON",
                           paranoia, allowed);
    if (system_error == EPERM)
        return MBD_FAIL_IO(error, system_error,
                           "perf_event_open is blocked, as by a container's seccomp filter: allow "
                           "it there, such as with `docker run --cap-add PERFMON`");
    return MBD_FAIL_IO(error, system_error,
                       "process %d is another user's, or a security module protects it: run as "
                       "its owner, or as root",
                       process);
}

mbd_status mbd_event_plan_refusal(const mbd_event_plan *plan, const char *procfs, int process,
                                  int system_error, mbd_error *error) {
    switch (system_error) {
    case EACCES:
    case EPERM:
        return explain_denial(plan, procfs, process, system_error, error);
    case ESRCH:
        return MBD_FAIL_IO(error, system_error, "process %d is not running", process);
    case ENOSYS:
        return MBD_FAIL_IO(error, system_error,
                           "this kernel or sandbox has no perf events: use the ptrace sampler");
    case EMFILE:
    case ENFILE:
        return MBD_FAIL_IO(error, system_error,
                           "each thread needs a descriptor for each CPU: raise `ulimit -Hn`");
    case EBUSY:
        return MBD_FAIL_IO(error, system_error,
                           "another profiler has the sampling hardware: stop that one first");
    default:
        return MBD_FAIL_IO(error, system_error, "the kernel refused the event's settings: %s",
                           plan->sampler == MBD_SAMPLER_IBS
                               ? "IBS follows one process only from Linux 6.2"
                           : plan->sampler == MBD_SAMPLER_TIMER
                               ? "use the ptrace sampler"
                               : "a VM may list hardware that it lacks, so use the timer sampler");
    }
}
