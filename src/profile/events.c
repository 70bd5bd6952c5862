#include "profile/events.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/clock.h"
#include "platform/sysfs.h"
#include "profile/event_plan.h"
#include "profile/family.h"
#include "profile/ring.h"

enum {
    /* A thread is missed only if each of so many listings brings a new parent for the next. */
    MOST_LISTINGS = 8,
    SPARE_DESCRIPTORS = 256,
    SMALLEST_RING = 16 << 10,
};

/* One planned event on one CPU: a descriptor for each thread, all writing to the first's ring. */
typedef struct outlet {
    mbd_ring ring;
    mbd_planned_event *event;
    MBD_LIST(int) descriptors;
    int latest;     /* the descriptor for the thread that is being opened, or -1 */
    size_t watched; /* the descriptor to poll: those before it have hung up */
} outlet;

struct mbd_events {
    mbd_event_plan plan;
    mbd_decoder *decoder;
    int process;
    bool at_exec;
    bool counts_lost; /* the kernel has PERF_FORMAT_LOST */
    bool disabled;
    mbd_pace pace;
    bool out_of_locked_memory;
    size_t page;
    outlet *outlets;
    size_t outlet_count;
    struct pollfd *polls; /* one more than the outlets */
    uint8_t scratch[MBD_RING_SCRATCH_BYTES];
};

static void close_outlet(const mbd_events *events, outlet *out) {
    if (out->ring.aux)
        (void)munmap((void *)out->ring.aux, out->ring.aux_bytes);
    if (out->ring.control)
        (void)munmap(out->ring.control, events->page + out->ring.data_bytes);
    while (out->descriptors.count > 0)
        (void)close(out->descriptors.items[--out->descriptors.count]);
    free(out->descriptors.items);
    free(out->ring.claims);
    *out = (outlet){.ring.cpu = out->ring.cpu, .event = out->event};
}

void mbd_events_close(mbd_events *events) {
    if (!events)
        return;
    for (size_t i = 0; i < events->outlet_count; i++)
        close_outlet(events, &events->outlets[i]);
    mbd_decoder_destroy(events->decoder);
    free(events->outlets);
    free(events->polls);
    free(events);
}

/* Opening */

static size_t whole_pages(const mbd_events *events, size_t bytes, size_t least) {
    return bytes > least * events->page ? bytes : least * events->page;
}

/* Keeps some descriptors free for the caller, as far as the hard limit allows. */
static void raise_descriptor_limit(int highest) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
        (rlim_t)highest + SPARE_DESCRIPTORS < limit.rlim_cur || limit.rlim_cur == limit.rlim_max)
        return;
    const rlim_t wanted = 2 * limit.rlim_cur + SPARE_DESCRIPTORS;
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

/* Returns a descriptor, which the outlet then owns and has room for, or -1 with errno set. */
static int open_event(mbd_events *events, outlet *out, struct perf_event_attr event, int thread,
                      int leader) {
    const bool starts_off = out->event->pace != MBD_PACE_STEADY;
    event.enable_on_exec = events->at_exec && leader < 0 && !starts_off;
    event.disabled = event.enable_on_exec || starts_off;
    event.read_format = events->counts_lost ? MBD_PERF_FORMAT_LOST : 0;
    event.watermark = 1;
    event.wakeup_watermark = (uint32_t)(out->event->ring_bytes / 2);
    event.aux_watermark = (uint32_t)(out->event->aux_bytes / 4);
    const int descriptor = (int)syscall(SYS_perf_event_open, &event, thread, (int)out->ring.cpu,
                                        leader, PERF_FLAG_FD_CLOEXEC);
    if (descriptor < 0 && errno == EINVAL && events->counts_lost && out->descriptors.count == 0) {
        events->counts_lost = false; /* it came with Linux 6.0 */
        return open_event(events, out, event, thread, leader);
    }
    if (descriptor >= 0) {
        out->descriptors.items[out->descriptors.count++] = descriptor;
        raise_descriptor_limit(descriptor);
    }
    return descriptor;
}

static mbd_status map_ring(mbd_events *events, outlet *out, int descriptor, mbd_error *error) {
    mbd_ring *ring = &out->ring;
    ring->data_bytes = whole_pages(events, out->event->ring_bytes, 1);
    const size_t bytes = events->page + ring->data_bytes;
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapped != MAP_FAILED) {
        ring->control = mapped;
        ring->data = (const uint8_t *)mapped + events->page;
    }
    if (mapped != MAP_FAILED && out->event->aux_bytes) {
        ring->control->aux_offset = bytes;
        ring->control->aux_size = ring->aux_bytes = whole_pages(events, out->event->aux_bytes, 2);
        /* Writable, or the hardware would overwrite what has not been read. */
        mapped = mmap(NULL, ring->aux_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                      (off_t)bytes);
        ring->aux = mapped == MAP_FAILED ? NULL : mapped;
    }
    if (mapped != MAP_FAILED)
        return MBD_OK;
    events->out_of_locked_memory = errno == EPERM || errno == ENOMEM;
    return MBD_FAIL_IO(error, errno,
                       "no locked memory is left for sample buffers: stop other profilers, or "
                       "raise `ulimit -l` or kernel.perf_event_mlock_kb");
}

/* The latest descriptor of the event that this one follows, or -1. */
static int next_event_of(const mbd_events *events, const outlet *out) {
    return out->event->follows_next ? out[events->outlet_count / events->plan.count].latest : -1;
}

/* A `late` thread may have inherited the event already. One that has ended is no failure. */
static mbd_status open_outlet(mbd_events *events, outlet *out, mbd_relative it, bool late,
                              mbd_error *error) {
    const int thread = it.thread;
    const mbd_planned_event *event = out->event;
    MBD_RESERVE(out->descriptors, out->descriptors.count + 2, error);
    const int leader = event->has_leader ? open_event(events, out, event->leader, thread, -1)
                                         : next_event_of(events, out);
    if (event->follows_next && leader < 0) /* its leader was refused, and that was no failure */
        return MBD_OK;
    const int descriptor = event->has_leader && leader < 0
                               ? -1
                               : open_event(events, out, event->attributes, thread, leader);
    out->latest = descriptor;
    if (descriptor < 0) {
        /* SPE allows a thread only one event. ENODEV is for a CPU that is offline. */
        if (errno == ESRCH || errno == ENODEV || (errno == EBUSY && late))
            return MBD_OK;
        /* A child may have become another user's. */
        if (it.process != events->process && (errno == EACCES || errno == EPERM))
            return MBD_OK;
        return mbd_event_plan_refusal(&events->plan, "/proc", events->process, errno, error);
    }
    const size_t claims = MBD_RING_CLAIMS * sizeof(mbd_ring_claim);
    if (late && !out->ring.claims && !(out->ring.claims = calloc(1, claims)))
        return MBD_FAIL_MEMORY(error, claims);
    if (!out->ring.control) {
        out->watched = out->descriptors.count - 1;
        return map_ring(events, out, descriptor, error);
    }
    if (ioctl(descriptor, PERF_EVENT_IOC_SET_OUTPUT, out->descriptors.items[out->watched]) != 0)
        return MBD_FAIL_IO(error, errno, "cannot share the sample buffer of CPU %u", out->ring.cpu);
    return MBD_OK;
}

static mbd_status open_thread(mbd_events *events, mbd_relative it, bool late, mbd_error *error) {
    /* Backwards, so that mappings are followed before anything is sampled. */
    for (size_t i = events->outlet_count; i-- > 0;)
        MBD_TRY(open_outlet(events, &events->outlets[i], it, late, error));
    return MBD_OK;
}

/* All are listed before any is opened, since one that starts after that must count as late. */
static mbd_status open_new_threads(mbd_events *events, mbd_dictionary *opened, bool late,
                                   mbd_error *error) {
    mbd_family family = {0};
    errno = ESRCH;
    mbd_status status = mbd_family_list(events->process, getpid(), &family, error);
    if (status == MBD_OK && !family.count && errno != ENOENT && errno != ESRCH)
        status = mbd_event_plan_refusal(&events->plan, "/proc", events->process, errno, error);
    for (size_t i = 0; status == MBD_OK && i < family.count; i++) {
        const mbd_relative it = family.items[i];
        if (mbd_dictionary_find(opened, (uint64_t)it.thread))
            continue;
        status = mbd_dictionary_add(opened, (uint64_t)it.thread, 1, error)
                     ? open_thread(events, it, late, error)
                     : MBD_ERROR_MEMORY;
    }
    free(family.items);
    return status;
}

/* New threads inherit events only from a parent that has them, so it looks until none is new. */
static mbd_status open_process(mbd_events *events, mbd_error *error) {
    if (events->at_exec)
        return open_thread(events, (mbd_relative){events->process, events->process}, false, error);
    mbd_dictionary threads = {0};
    mbd_status status;
    size_t known;
    int listings = 0;
    do {
        known = threads.count;
        status = open_new_threads(events, &threads, listings > 0, error);
    } while (status == MBD_OK && threads.count > known && ++listings < MOST_LISTINGS);
    mbd_dictionary_clear(&threads);
    return status;
}

/* Halves the largest buffers, or returns false if they are too small for that. */
static bool shrink_buffers(mbd_event_plan *plan) {
    size_t largest = 0;
    for (const mbd_planned_event *event = plan->events; event < plan->events + plan->count; event++)
        largest = (size_t)mbd_max((int64_t)largest,
                                  mbd_max((int64_t)event->ring_bytes, (int64_t)event->aux_bytes));
    for (mbd_planned_event *event = plan->events; event < plan->events + plan->count; event++) {
        event->ring_bytes >>= event->ring_bytes == largest;
        event->aux_bytes >>= event->aux_bytes == largest;
    }
    return largest > SMALLEST_RING;
}

static mbd_status open_within_allowance(mbd_events *events, mbd_error *error) {
    mbd_status status;
    while ((status = open_process(events, error)) != MBD_OK) {
        if (!events->out_of_locked_memory || !shrink_buffers(&events->plan))
            return status;
        events->out_of_locked_memory = false;
        for (size_t i = 0; i < events->outlet_count; i++)
            close_outlet(events, &events->outlets[i]);
    }
    for (size_t i = 0; i < events->outlet_count; i++)
        if (events->outlets[i].event == events->plan.events && events->outlets[i].ring.control)
            return MBD_OK;
    const bool running = getpgid(events->process) >= 0 && events->plan.sampler != MBD_SAMPLER_TIMER;
    return mbd_event_plan_refusal(&events->plan, "/proc", events->process, running ? ENODEV : ESRCH,
                                  error);
}

static mbd_status list_outlets(mbd_events *events, mbd_error *error) {
    mbd_event_plan *plan = &events->plan;
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++)
        for (int cpu = 0; cpu < MBD_MOST_CPUS; cpu++)
            count += mbd_has_cpu(&plan->events[i].cpus, cpu);
    events->outlets = calloc(count + 1, sizeof *events->outlets);
    events->polls = calloc(count + 1, sizeof *events->polls);
    if (!events->outlets || !events->polls)
        return MBD_FAIL_MEMORY(error, count * sizeof *events->outlets);
    for (size_t i = 0; i < plan->count; i++)
        for (int cpu = 0; cpu < MBD_MOST_CPUS; cpu++)
            if (mbd_has_cpu(&plan->events[i].cpus, cpu))
                events->outlets[events->outlet_count++] =
                    (outlet){.ring.cpu = (uint32_t)cpu, .event = &plan->events[i]};
    return MBD_OK;
}

/* The counter that SPE's timestamps come from. Only arm64 has SPE. */
static uint64_t read_ticks(void) {
    uint64_t ticks = 0;
#if defined(__aarch64__)
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks) : : "memory");
#endif
    return ticks;
}

/* SPE's records are in perf's own clock, from which CLOCK_MONOTONIC slowly drifts. */
static bool follow_clock(mbd_events *events) {
    mbd_decoder_facts *facts = mbd_decoder_facts_of(events->decoder);
    const outlet *out = events->outlets;
    while (!out->ring.control)
        out++;
    if (!mbd_ring_tick_scale(&out->ring, &facts->ticks))
        return false;
    uint64_t closest = UINT64_MAX;
    for (int i = 0; i < 3; i++) { /* in case one reading is interrupted */
        const uint64_t before = read_ticks();
        const uint64_t now = mbd_now();
        const uint64_t after = read_ticks();
        if (after - before < closest) {
            closest = after - before;
            facts->clock_offset = now - mbd_ticks_to_time(&facts->ticks, after);
        }
    }
    return true;
}

static mbd_status prepare_decoder(mbd_events *events, mbd_scribe *scribe, mbd_error *error) {
    MBD_TRY(mbd_decoder_create(scribe, &events->decoder, error));
    mbd_decoder_facts *facts = mbd_decoder_facts_of(events->decoder);
    facts->live = true;
    MBD_TRY(mbd_catalogue_add_event(&facts->catalogue, &events->plan.events[0].attributes,
                                    (mbd_bytes){0}, error));
    if (events->plan.sampler != MBD_SAMPLER_SPE)
        return MBD_OK;
    facts->catalogue.use = MBD_USE_SPE;
    for (const outlet *out = events->outlets; out < events->outlets + events->outlet_count; out++) {
        char midr[32];
        if (out->ring.aux &&
            mbd_read_line(midr, sizeof midr,
                          "/sys/devices/system/cpu/cpu%u/regs/identification/midr_el1",
                          out->ring.cpu))
            MBD_TRY(mbd_decoder_set_midr(events->decoder, out->ring.cpu, strtoull(midr, NULL, 16),
                                         error));
    }
    if (!follow_clock(events))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "this kernel does not relate SPE's ticks to time: that takes Linux 5.9");
    return MBD_OK;
}

static mbd_status start(mbd_events *events, const mbd_profile_options *options, mbd_scribe *scribe,
                        mbd_error *error) {
    MBD_TRY(mbd_event_plan_make("/sys", options, &events->plan, error));
    MBD_TRY(list_outlets(events, error));
    MBD_TRY(open_within_allowance(events, error));
    MBD_TRY(prepare_decoder(events, scribe, error));
    mbd_source *source = mbd_scribe_source(scribe);
    source->name = mbd_sampler_name(options->sampler);
    source->settings = events->plan.settings;
    source->weight = events->plan.weight;
    source->traits = events->plan.traits;
    return MBD_OK;
}

mbd_status mbd_events_open(const mbd_profile_options *options, int process, bool at_exec,
                           mbd_scribe *scribe, mbd_events **result, mbd_error *error) {
    mbd_events *events = *result = calloc(1, sizeof *events);
    if (!events)
        return MBD_FAIL_MEMORY(error, sizeof *events);
    events->process = process;
    events->at_exec = at_exec;
    events->counts_lost = true;
    events->page = (size_t)sysconf(_SC_PAGESIZE);
    const mbd_status status = start(events, options, scribe, error);
    if (status != MBD_OK) {
        mbd_events_close(events);
        *result = NULL;
    }
    return status;
}

/* Reading */

void mbd_events_wait(mbd_events *events, int descriptor, int milliseconds) {
    struct pollfd *polls = events->polls;
    const size_t count = events->outlet_count;
    polls[count] = (struct pollfd){.fd = descriptor, .events = POLLIN};
    for (size_t i = 0; i < count; i++) {
        const outlet *out = &events->outlets[i];
        const int watched =
            out->watched < out->descriptors.count ? out->descriptors.items[out->watched] : -1;
        polls[i] = (struct pollfd){.fd = watched, .events = POLLIN};
    }
    if (poll(polls, count + 1, milliseconds) <= 0)
        return;
    /* An event hangs up when its threads have ended, but a ring wakes all of its events. */
    for (size_t i = 0; i < count; i++)
        events->outlets[i].watched += (polls[i].revents & (POLLHUP | POLLERR)) != 0;
}

static void control_all(const outlet *out, unsigned long request) {
    for (size_t i = 0; i < out->descriptors.count; i++)
        (void)ioctl(out->descriptors.items[i], request, 0);
}

mbd_status mbd_events_read(mbd_events *events, uint64_t until, mbd_error *error) {
    if (events->plan.sampler == MBD_SAMPLER_SPE)
        (void)follow_clock(events);
    for (outlet *out = events->outlets; out < events->outlets + events->outlet_count; out++) {
        if (!out->ring.control)
            continue;
        MBD_TRY(mbd_ring_drain(&out->ring, events->decoder, events->scratch, error));
        if (out->ring.stopped && !events->disabled)
            control_all(out, PERF_EVENT_IOC_ENABLE);
        out->ring.stopped = false;
    }
    if (until != UINT64_MAX)
        until -= mbd_decoder_facts_of(events->decoder)->clock_offset;
    return mbd_decoder_release(events->decoder, until, 0, error);
}

bool mbd_events_set_pace(mbd_events *events, mbd_pace pace) {
    if (events->disabled || !events->plan.is_paced)
        return false;
    for (const outlet *out = events->outlets; out < events->outlets + events->outlet_count; out++) {
        const bool is_on = out->event->pace == pace;
        if (!out->event->follows_next && is_on != (out->event->pace == events->pace))
            control_all(out, is_on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE);
    }
    events->pace = pace;
    return true;
}

void mbd_events_disable(mbd_events *events) {
    if (events->disabled)
        return;
    events->disabled = true;
    for (size_t i = 0; i < events->outlet_count; i++) {
        const outlet *out = &events->outlets[i];
        control_all(out, PERF_EVENT_IOC_DISABLE);
        /* A ring announces a loss only with its next record, and there may be none. */
        for (size_t j = 0; j < out->descriptors.count; j++) {
            uint64_t count_and_lost[2];
            if (read(out->descriptors.items[j], count_and_lost, sizeof count_and_lost) ==
                sizeof count_and_lost)
                mbd_decoder_add_lost_total(events->decoder, count_and_lost[1]);
        }
    }
}
