#include "tier/pacer.h"

#include <math.h>

#include "platform/clock.h"
#include "platform/sysfs.h"
#include "profile/tasks.h"

static const double SWITCH_NS = 5000;  /* what a timer adds to one in a virtual machine */
static const double MOST_COST = 0.01;  /* of the program's CPU time */
static const double LEAST_DUTY = 0.05; /* the planner still needs samples */
static const double MOST_HURRIED_DUTY = 0.1;
enum { READING_REST = 1000 }; /* times as long as a reading took */

static void read_scheduler(const mbd_household *household, uint64_t *ran, uint64_t *switches) {
    const mbd_atlas *it = NULL;
    for (size_t at = 0; (it = mbd_dictionary_next(&household->atlases, &at));) {
        const int process = it->member.process;
        mbd_tasks tasks = mbd_tasks_of(process);
        for (int thread = 0; (thread = mbd_tasks_next(&tasks));) {
            char line[96]; /* time on a CPU, time waiting for one, and turns */
            if (!mbd_read_line(line, sizeof line, "/proc/%d/task/%d/schedstat", process, thread))
                continue;
            const char *turns = strrchr(line, ' ');
            *ran += strtoull(line, NULL, 10);
            *switches += turns ? strtoull(turns, NULL, 10) : 0;
        }
    }
}

static void set_duty(mbd_pacer *pacer, const mbd_household *household) {
    const uint64_t began = mbd_time_worked();
    uint64_t ran = 0;
    uint64_t switches = 0;
    read_scheduler(household, &ran, &switches);
    /* The sums fall when a thread ends, and that reading then tells nothing. */
    if (ran > pacer->ran && switches >= pacer->switches) {
        const double cost =
            SWITCH_NS * (double)(switches - pacer->switches) / (double)(ran - pacer->ran);
        pacer->duty = cost > MOST_COST ? fmax(MOST_COST / cost, LEAST_DUTY) : 1;
    }
    pacer->ran = ran;
    pacer->switches = switches;
    pacer->next_reading = mbd_now() + READING_REST * (mbd_time_worked() - began);
}

void mbd_pacer_plan(mbd_pacer *pacer, const mbd_household *household, uint64_t end,
                    bool is_learning) {
    if (mbd_now() >= pacer->next_reading)
        set_duty(pacer, household);
    /* A short burst sees little of a sweep, which is worth risking only where the cost is high. */
    pacer->hurries = is_learning;
    if (is_learning && pacer->duty > MOST_HURRIED_DUTY)
        pacer->duty = 1;
    const uint64_t now = mbd_now();
    const uint64_t span = end > now ? end - now : 0;
    const uint64_t burst = (uint64_t)(pacer->duty * (double)span);
    /* At a fixed place in the round it would never see work that is done once a second. */
    pacer->from = now + mbd_scatter(household->workshop->round) % (span - burst + 1);
    pacer->until = pacer->from + burst;
}

mbd_pace mbd_pacer_pace(const mbd_pacer *pacer, uint64_t *wake) {
    if (pacer->duty >= 1)
        return MBD_PACE_STEADY;
    const uint64_t now = mbd_now();
    const uint64_t change = now < pacer->from ? pacer->from : pacer->until;
    if (now < change && change < *wake)
        *wake = change;
    if (now < pacer->from || now >= pacer->until)
        return MBD_PACE_RESTING;
    return pacer->hurries ? MBD_PACE_HURRIED : MBD_PACE_STEADY;
}
