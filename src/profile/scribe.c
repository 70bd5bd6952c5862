#include "profile/scribe.h"

#include <stdlib.h>

#include "base/arith.h"
#include "platform/clock.h"
#include "profile/allocations.h"
#include "profile/code.h"
#include "profile/survey.h"
#include "profile/tasks.h"

/* After looking at /proc, so many times as long passes before the next look. Only CPU time counts:
 * one wait for a busy CPU would otherwise blind the profiler for seconds. */
enum { SURVEY_REST = 100, SEARCH_REST = 20 };

typedef struct process {
    mbd_space space;
    mbd_survey survey;
    bool unsettled;        /* the survey is still to be applied */
    bool reports_mappings; /* as events; under ptrace only surveys show them */
    uint32_t threads;
} process;

struct mbd_scribe {
    mbd_ledger ledger;
    mbd_source source;
    bool has_stated_source;
    bool is_bare;
    mbd_dictionary processes;
    mbd_dictionary threads; /* the id of each one's process */
    mbd_code_cache code;
    mbd_allocations *allocations;
    uint64_t survey_cost;
    uint64_t next_survey;
    uint64_t next_search;
};

mbd_status mbd_scribe_create(const mbd_sink *sink, bool live, mbd_scribe **scribe,
                             mbd_error *error) {
    *scribe = calloc(1, sizeof **scribe);
    if (!*scribe)
        return MBD_FAIL_MEMORY(error, sizeof **scribe);
    (*scribe)->ledger = (mbd_ledger){.sink = sink, .live = live};
    (*scribe)->source = (mbd_source){.name = "", .settings = "", .command = ""};
    return MBD_OK;
}

#define FOR_EACH_PROCESS(it, scribe) \
    for (size_t position = 0; ((it) = mbd_dictionary_next(&(scribe)->processes, &position));)

void mbd_scribe_destroy(mbd_scribe *scribe) {
    if (!scribe)
        return;
    process *it = NULL;
    FOR_EACH_PROCESS (it, scribe) {
        mbd_space_discard(&it->space);
        mbd_survey_free(&it->survey);
    }
    mbd_dictionary_clear(&scribe->processes);
    mbd_dictionary_clear(&scribe->threads);
    mbd_dictionary_clear(&scribe->ledger.lent);
    mbd_code_cache_clear(&scribe->code);
    mbd_binaries_clear(&scribe->ledger.binaries);
    free(scribe);
}

mbd_source *mbd_scribe_source(mbd_scribe *scribe) {
    return &scribe->source;
}

void mbd_scribe_stop_early(mbd_scribe *scribe) {
    scribe->code.stops_early = true;
}

void mbd_scribe_go_bare(mbd_scribe *scribe) {
    scribe->is_bare = true;
}

uint32_t mbd_scribe_owner(const mbd_scribe *scribe, uint32_t thread) {
    const uint32_t *owner = mbd_dictionary_find(&scribe->threads, thread);
    return owner ? *owner : thread;
}

bool mbd_scribe_follows(const mbd_scribe *scribe, uint32_t id) {
    return mbd_dictionary_find(&scribe->processes, id);
}

uint32_t mbd_scribe_next_process(const mbd_scribe *scribe, size_t *position) {
    const process *it = mbd_dictionary_next(&scribe->processes, position);
    return it ? it->space.process : 0;
}

void mbd_scribe_follow(mbd_scribe *scribe, mbd_allocations *allocations) {
    scribe->allocations = allocations;
}

static mbd_status state_source(mbd_scribe *scribe, mbd_error *error) {
    const mbd_sink *sink = scribe->ledger.sink;
    scribe->has_stated_source = true;
    scribe->source.traits |= scribe->ledger.live ? 0 : MBD_SOURCE_IMPORTED;
    return sink->source ? sink->source(sink->context, &scribe->source, error) : MBD_OK;
}

static mbd_status note_allocation(mbd_scribe *scribe, const mbd_allocation *event,
                                  mbd_error *error) {
    process *it = mbd_dictionary_find(&scribe->processes, event->process);
    const uint64_t end = event->start + event->size;
    if (!it)
        return MBD_OK;
    if (event->frees)
        return mbd_space_free(&it->space, event->start, end, event->time, error);
    const char *name = NULL;
    MBD_TRY(
        mbd_code_site(&scribe->code, &it->space, event->frames, event->frame_count, &name, error));
    return mbd_space_allocate(&it->space, event->start, end, event->time, name, error);
}

static mbd_status find_mapping(mbd_scribe *scribe, process *it, uint64_t address, uint64_t time,
                               mbd_error *error) {
    if (!scribe->ledger.live || mbd_spans_find(&it->space.mappings, address))
        return MBD_OK;
    if (it->survey.time < time && mbd_now() >= scribe->next_search) {
        const uint64_t began = mbd_time_worked();
        mbd_survey_take(&it->survey, &it->space);
        scribe->next_search = mbd_now() + SEARCH_REST * (mbd_time_worked() - began);
        mbd_survey backdated = it->survey;
        backdated.time = time;
        if (!it->reports_mappings)
            return mbd_survey_apply(&backdated, &it->space, error);
    }
    /* The survey's other mappings may have events on their way, which tell them apart better. */
    return mbd_survey_apply_at(&it->survey, &it->space, address, time, error);
}

static mbd_status catch_up(mbd_scribe *scribe, uint64_t time, mbd_error *error) {
    mbd_allocation event;
    while (scribe->allocations && mbd_allocations_next(scribe->allocations, time, &event)) {
        process *it = mbd_dictionary_find(&scribe->processes, event.process);
        /* Under ptrace nothing reports mappings, so these may be the first sign of theirs. */
        for (int i = -1; it && !event.frees && i < event.frame_count; i++)
            MBD_TRY(
                find_mapping(scribe, it, i < 0 ? event.start : event.frames[i], event.time, error));
        MBD_TRY(note_allocation(scribe, &event, error));
    }
    return MBD_OK;
}

/* Every event passes here first. */
static mbd_status advance(mbd_scribe *scribe, uint64_t time, mbd_error *error) {
    mbd_source *source = &scribe->source;
    if (time && (!source->began || time < source->began))
        source->began = time;
    if (time > source->ended)
        source->ended = time;
    if (!scribe->has_stated_source)
        MBD_TRY(state_source(scribe, error));
    return catch_up(scribe, time, error);
}

static mbd_status find_process(mbd_scribe *scribe, uint32_t id, process **found, mbd_error *error) {
    *found = mbd_dictionary_add(&scribe->processes, id, sizeof **found, error);
    if (!*found)
        return MBD_ERROR_MEMORY;
    (*found)->space.ledger = &scribe->ledger;
    (*found)->space.process = id;
    if (!(*found)->space.witness)
        (*found)->space.witness = id;
    return MBD_OK;
}

static mbd_status add_thread(mbd_scribe *scribe, uint32_t id, uint32_t thread, process **found,
                             mbd_error *error) {
    MBD_TRY(find_process(scribe, id, found, error));
    uint32_t *owner = mbd_dictionary_add(&scribe->threads, thread, sizeof *owner, error);
    if (!owner)
        return MBD_ERROR_MEMORY;
    (*found)->threads += *owner != id;
    *owner = id;
    return MBD_OK;
}

static mbd_status forget_memory(process *it, uint64_t time, mbd_error *error) {
    mbd_survey_free(&it->survey);
    it->unsettled = false;
    return mbd_space_end(&it->space, time, error);
}

mbd_status mbd_scribe_map(mbd_scribe *scribe, const mbd_map_event *event, mbd_error *error) {
    process *it = NULL;
    MBD_TRY(advance(scribe, event->time, error));
    MBD_TRY(find_process(scribe, event->process, &it, error));
    it->reports_mappings = true;
    return mbd_space_map(&it->space, event, error);
}

mbd_status mbd_scribe_fork(mbd_scribe *scribe, uint64_t time, uint32_t parent, uint32_t id,
                           uint32_t thread, mbd_error *error) {
    process *child = NULL;
    MBD_TRY(advance(scribe, time, error));
    MBD_TRY(add_thread(scribe, id, thread, &child, error));
    process *from = mbd_dictionary_find(&scribe->processes, parent);
    if (id == parent)
        return MBD_OK;
    MBD_TRY(forget_memory(child, time, error));
    return from ? mbd_space_fork(&from->space, &child->space, time, error) : MBD_OK;
}

mbd_status mbd_scribe_exec(mbd_scribe *scribe, uint64_t time, uint32_t id, mbd_error *error) {
    process *it = NULL;
    MBD_TRY(advance(scribe, time, error));
    MBD_TRY(add_thread(scribe, id, id, &it, error));
    return forget_memory(it, time, error);
}

mbd_status mbd_scribe_exit(mbd_scribe *scribe, uint64_t time, uint32_t id, uint32_t thread,
                           mbd_error *error) {
    MBD_TRY(advance(scribe, time, error));
    process *it = mbd_dictionary_find(&scribe->processes, id);
    const bool was_known = mbd_dictionary_find(&scribe->threads, thread);
    mbd_dictionary_remove(&scribe->threads, thread);
    if (!it || (!was_known && thread != id))
        return MBD_OK;
    it->threads -= was_known && it->threads;
    if (it->threads)
        return MBD_OK;
    MBD_TRY(forget_memory(it, time, error));
    mbd_dictionary_remove(&scribe->processes, id);
    return MBD_OK;
}

mbd_status mbd_scribe_name(mbd_scribe *scribe, uint32_t id, uint32_t thread, const char *name,
                           mbd_error *error) {
    const mbd_sink *sink = scribe->ledger.sink;
    process *it = NULL;
    MBD_TRY(advance(scribe, 0, error));
    MBD_TRY(add_thread(scribe, id, thread, &it, error));
    return sink->thread ? sink->thread(sink->context, thread, name, error) : MBD_OK;
}

static mbd_status attribute(mbd_scribe *scribe, process *it, mbd_sample *sample, bool *mapped,
                            mbd_error *error) {
    MBD_TRY(find_mapping(scribe, it, sample->address, sample->time, error));
    MBD_TRY(mbd_space_attribute(&it->space, sample, mapped, error));
    return scribe->is_bare ? MBD_OK : mbd_code_place(&scribe->code, &it->space, sample, error);
}

static mbd_status give(const mbd_scribe *scribe, const mbd_sample *samples, size_t count,
                       mbd_error *error) {
    const mbd_sink *sink = scribe->ledger.sink;
    return count && sink->samples ? sink->samples(sink->context, samples, count, error) : MBD_OK;
}

mbd_status mbd_scribe_accesses(mbd_scribe *scribe, uint32_t id, mbd_sample *samples, size_t count,
                               mbd_error *error) {
    process *it = id ? mbd_dictionary_find(&scribe->processes, id) : NULL;
    uint32_t thread = 0;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        mbd_sample *sample = &samples[i];
        MBD_TRY(advance(scribe, sample->time, error));
        if (!sample->address)
            continue;
        if (!id && sample->thread != thread) {
            thread = sample->thread;
            it = mbd_dictionary_find(&scribe->processes, mbd_scribe_owner(scribe, thread));
        }
        bool mapped = false;
        if (it && kept == 0)
            mbd_space_foresee(&it->space, sample, count - i);
        if (it)
            MBD_TRY(attribute(scribe, it, sample, &mapped, error));
        else
            sample->region = sample->place = 0;
        if (kept++ != i)
            samples[kept - 1] = *sample;
    }
    scribe->source.taken += count;
    return give(scribe, samples, kept, error);
}

mbd_status mbd_scribe_tick(mbd_scribe *scribe, uint32_t id, const mbd_sample *tick,
                           const mbd_registers *registers, mbd_error *error) {
    MBD_TRY(advance(scribe, tick->time, error));
    scribe->source.taken++;
    process *it = mbd_dictionary_find(&scribe->processes, id);
    if (!it)
        return MBD_OK;
    const mbd_recipe *recipe = NULL;
    MBD_TRY(find_mapping(scribe, it, tick->code, tick->time, error));
    MBD_TRY(mbd_code_recipe(&scribe->code, &it->space, registers, tick->code, &recipe, error));
    mbd_rebuilt found[MBD_MOST_OPERANDS];
    mbd_sample samples[MBD_MOST_OPERANDS + MBD_MOST_NEARBY];
    size_t kept = 0;
    for (int i = 0, count = mbd_recipe_follow(recipe, registers, found); i < count; i++) {
        mbd_sample *sample = &samples[kept];
        *sample = *tick;
        sample->code = recipe->steps[recipe->accessor].address;
        sample->address = found[i].address;
        sample->flags = found[i].flags;
        /* An address outside every mapping was a wrong guess. */
        bool mapped = false;
        MBD_TRY(attribute(scribe, it, sample, &mapped, error));
        kept += mapped;
    }
    for (size_t i = 0; kept == 2 && i < kept; i++) {
        samples[i].weight /= 2;
        samples[i].flags |= MBD_SAMPLE_PAIRED;
    }
    scribe->source.taken += kept == 2;
    /* A stream of indices hides behind the misses that it leads to, and would seem to lie idle. */
    const size_t most = kept ? kept + MBD_MOST_NEARBY : 0;
    for (int step = recipe->accessor - 1; step >= 0 && kept < most; step--) {
        mbd_sample *sample = &samples[kept];
        *sample = (mbd_sample){.time = tick->time,
                               .code = recipe->steps[step].address,
                               .thread = tick->thread,
                               .flags = MBD_SAMPLE_NEARBY};
        bool mapped = false;
        if (mbd_recipe_nearby(recipe, registers, step, &sample->address))
            MBD_TRY(mbd_space_attribute(&it->space, sample, &mapped, error));
        kept += mapped;
    }
    return give(scribe, samples, kept, error);
}

mbd_status mbd_scribe_flush(mbd_scribe *scribe, mbd_error *error) {
    MBD_TRY(advance(scribe, 0, error));
    process *it = NULL;
    FOR_EACH_PROCESS (it, scribe)
        MBD_TRY(mbd_space_flush(&it->space, error));
    return state_source(scribe, error);
}

mbd_status mbd_scribe_adopt(mbd_scribe *scribe, uint64_t time, uint32_t id, mbd_error *error) {
    process *it = NULL;
    MBD_TRY(advance(scribe, time, error));
    MBD_TRY(find_process(scribe, id, &it, error));
    mbd_tasks tasks = mbd_tasks_of((int)id);
    mbd_status status = MBD_OK;
    for (int thread = 0; (thread = mbd_tasks_next(&tasks));) {
        char name[MBD_TASK_NAME_BYTES];
        if (status == MBD_OK && mbd_task_name(thread, name))
            status = mbd_scribe_name(scribe, id, (uint32_t)thread, name, error);
    }
    MBD_TRY(status);
    mbd_survey_take(&it->survey, &it->space);
    it->survey.time = time;
    return mbd_survey_apply(&it->survey, &it->space, error);
}

void mbd_scribe_survey(mbd_scribe *scribe) {
    scribe->survey_cost = 0;
    if (mbd_now() < scribe->next_survey)
        return;
    const uint64_t began = mbd_time_worked();
    process *it = NULL;
    FOR_EACH_PROCESS (it, scribe) {
        mbd_survey_take(&it->survey, &it->space);
        it->unsettled = true;
    }
    scribe->survey_cost = 1 + mbd_time_worked() - began;
}

mbd_status mbd_scribe_settle(mbd_scribe *scribe, uint64_t time, mbd_error *error) {
    MBD_TRY(advance(scribe, time, error));
    process *it = NULL;
    FOR_EACH_PROCESS (it, scribe) {
        /* One that was taken again since may hold mappings whose events are still to come. */
        if (it->unsettled && it->survey.time <= time)
            MBD_TRY(mbd_survey_apply(&it->survey, &it->space, error));
        it->unsettled = false;
        if (scribe->survey_cost) /* only what has been stated is measured */
            MBD_TRY(mbd_space_flush(&it->space, error));
    }
    if (scribe->survey_cost) {
        const uint64_t began = mbd_time_worked();
        FOR_EACH_PROCESS (it, scribe)
            if (!scribe->is_bare)
                mbd_survey_residency(&it->space);
        scribe->next_survey =
            mbd_now() + SURVEY_REST * (scribe->survey_cost + mbd_time_worked() - began);
    }
    return mbd_scribe_flush(scribe, error);
}
