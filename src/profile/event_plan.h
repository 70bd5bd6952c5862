/* The perf events that make up each sampler, worked out from sysfs without opening any. */
#ifndef MBD_PROFILE_EVENT_PLAN_H
#define MBD_PROFILE_EVENT_PLAN_H

#include <membound/profile.h>

#include "profile/pmu.h"

/* It gets a ring of its own on each of its CPUs. */
typedef struct mbd_planned_event {
    struct perf_event_attr attributes;
    bool has_leader;
    struct perf_event_attr leader; /* of its group, which only counts */
    bool follows_next;             /* or its leader is the next event, which has the same CPUs */
    mbd_pace pace;                 /* in a paced plan, the only one at which a timer is on */
    mbd_cpu_set cpus;
    size_t ring_bytes; /* powers of two, that may be halved until the kernel grants them */
    size_t aux_bytes;  /* or 0 */
} mbd_planned_event;

enum { MBD_MOST_PLANNED_EVENTS = 8 };

/* All the events lay their records out alike. The first one samples. */
typedef struct mbd_event_plan {
    mbd_sampler sampler;
    mbd_planned_event events[MBD_MOST_PLANNED_EVENTS];
    size_t count;
    bool is_paced;
    mbd_weight weight;
    uint32_t traits;
    char settings[96];
} mbd_event_plan;

/* `sysfs` is where that is mounted. */
mbd_status mbd_event_plan_make(const char *sysfs, const mbd_profile_options *options,
                               mbd_event_plan *plan, mbd_error *error);

/* Explains the errno with which perf_event_open refused one of the plan's events. */
mbd_status mbd_event_plan_refusal(const mbd_event_plan *plan, const char *procfs, int process,
                                  int system_error, mbd_error *error);

#endif
