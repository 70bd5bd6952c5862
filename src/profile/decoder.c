#include "profile/decoder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/list.h"
#include "profile/data_source.h"
#include "profile/merge.h"

enum { BATCH = 512, TURNS_KEPT = 1024 };

/* The tag of a run of held records. Any other is the SPE buffer of a run of mbd_spe_access. */
#define TAG_RECORDS UINT32_MAX

typedef struct held_record {
    uint64_t time;
    uint32_t event; /* its place in the catalogue */
    uint32_t size;  /* with this header */
    uint8_t bytes[];
} held_record;

/* A thread's turn on a CPU. */
typedef struct turn {
    uint64_t since;
    uint32_t process, thread;
} turn;

typedef struct spe_buffer {
    mbd_spe_stream stream;
    uint64_t last_time;
    uint32_t thread; /* if nothing else says; or 0 */
    /* Packets show only when the hardware hands them over, which can be many turns later. */
    uint64_t turn_count;
    turn turns[TURNS_KEPT];
} spe_buffer;

struct mbd_decoder {
    mbd_decoder_facts facts;
    mbd_decoder_counts counts;
    mbd_scribe *scribe;
    mbd_source *source;
    uint64_t latest_alive; /* time of a record that is no exit */
    bool spe_timed;
    uint64_t lost_announced, lost_total;
    uint32_t batch_process;
    size_t batch_count;
    mbd_sample batch[BATCH];
    MBD_LIST(spe_buffer *) buffers; /* by number; NULL where none has been named */
    mbd_merge merge;
};

mbd_status mbd_decoder_create(mbd_scribe *scribe, mbd_decoder **decoder, mbd_error *error) {
    *decoder = calloc(1, sizeof **decoder);
    if (!*decoder)
        return MBD_FAIL_MEMORY(error, sizeof **decoder);
    (*decoder)->scribe = scribe;
    (*decoder)->source = mbd_scribe_source(scribe);
    (*decoder)->facts.architecture = MBD_THIS_ARCHITECTURE;
    return MBD_OK;
}

void mbd_decoder_destroy(mbd_decoder *decoder) {
    if (!decoder)
        return;
    for (size_t i = 0; i < decoder->buffers.count; i++)
        free(decoder->buffers.items[i]);
    free(decoder->buffers.items);
    mbd_catalogue_free(&decoder->facts.catalogue);
    mbd_merge_free(&decoder->merge);
    free(decoder);
}

mbd_decoder_facts *mbd_decoder_facts_of(mbd_decoder *decoder) {
    return &decoder->facts;
}

const mbd_decoder_counts *mbd_decoder_counts_of(const mbd_decoder *decoder) {
    return &decoder->counts;
}

size_t mbd_decoder_held(const mbd_decoder *decoder) {
    return decoder->merge.held;
}

static mbd_status find_buffer(mbd_decoder *decoder, uint64_t number, spe_buffer **buffer,
                              mbd_error *error) {
    if (number >= MBD_MOST_SPE_BUFFERS)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "it names CPU or buffer %" PRIu64 ", and the last can be %d", number,
                        MBD_MOST_SPE_BUFFERS - 1);
    while (decoder->buffers.count <= number)
        MBD_APPEND(decoder->buffers, NULL, error);
    spe_buffer **slot = &decoder->buffers.items[number];
    if (!*slot && !(*slot = calloc(1, sizeof **buffer)))
        return MBD_FAIL_MEMORY(error, sizeof **buffer);
    *buffer = *slot;
    return MBD_OK;
}

mbd_status mbd_decoder_set_midr(mbd_decoder *decoder, uint64_t cpu, uint64_t midr,
                                mbd_error *error) {
    spe_buffer *buffer;
    MBD_TRY(find_buffer(decoder, cpu, &buffer, error));
    buffer->stream.midr = midr;
    return MBD_OK;
}

static mbd_status check_whole(const mbd_perf_record *record, mbd_error *error) {
    if (!record->body.overrun)
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_CONTENT,
                    "a record of type %" PRIu32 " is too short for its fields", record->type);
}

/* Taking records in */

/* The two counts are of the same losses, and either may be the fuller. */
static uint64_t lost_in_rings(const mbd_decoder *decoder) {
    return decoder->lost_announced > decoder->lost_total ? decoder->lost_announced
                                                         : decoder->lost_total;
}

static void count_lost(mbd_decoder *decoder, uint64_t announced, uint64_t total) {
    const uint64_t before = lost_in_rings(decoder);
    decoder->lost_announced += announced;
    decoder->lost_total += total;
    decoder->source->lost += lost_in_rings(decoder) - before;
}

void mbd_decoder_add_lost_total(mbd_decoder *decoder, uint64_t lost) {
    count_lost(decoder, 0, lost);
}

/* Returns whether the record is one that tells only of losses. */
static bool take_loss(mbd_decoder *decoder, mbd_perf_record *record, uint64_t time) {
    switch (record->type) {
    case PERF_RECORD_LOST:
        (void)mbd_bytes_u64(&record->body);
        count_lost(decoder, mbd_bytes_u64(&record->body), 0);
        return true;
    case PERF_RECORD_LOST_SAMPLES:
        if (record->misc & MBD_PERF_MISC_LOST_BY_FILTER)
            return true;
        /* With a time it is the hardware's loss. Without, perf has added the event's total. */
        if (time)
            decoder->source->lost += mbd_bytes_u64(&record->body);
        else
            count_lost(decoder, 0, mbd_bytes_u64(&record->body));
        return true;
    case PERF_RECORD_AUX:
        (void)mbd_bytes_take(&record->body, 2, sizeof(uint64_t));
        decoder->source->lost +=
            (mbd_bytes_u64(&record->body) &
             (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION)) != 0;
        return true;
    case PERF_RECORD_THROTTLE:
        decoder->source->lost++;
        return true;
    default:
        return false;
    }
}

static bool is_wanted(const mbd_decoder *decoder, uint32_t type) {
    switch (type) {
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
    case PERF_RECORD_ITRACE_START:
        return decoder->facts.catalogue.use == MBD_USE_SPE;
    case PERF_RECORD_SAMPLE:
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
    case PERF_RECORD_COMM:
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
    case PERF_RECORD_AUX:
    case PERF_RECORD_THROTTLE:
        return true;
    default:
        return false;
    }
}

mbd_status mbd_decoder_add_record(mbd_decoder *decoder, const uint8_t *bytes, mbd_error *error) {
    const mbd_catalogue *catalogue = &decoder->facts.catalogue;
    mbd_perf_record record = mbd_perf_record_at(bytes);
    if (!is_wanted(decoder, record.type))
        return MBD_OK;
    const mbd_perf_event *event = mbd_catalogue_event_of(catalogue, &record);
    if (!event)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "a record of type %" PRIu32 " belongs to none of its events", record.type);
    const bool sample = record.type == PERF_RECORD_SAMPLE;
    if (sample && (event->use != catalogue->use || event->use == MBD_USE_NONE))
        return MBD_OK;
    mbd_perf_fields fields;
    mbd_perf_read_stamp(&event->attributes, &record, &fields);
    uint64_t time = fields.time == UINT64_MAX ? 0 : fields.time;
    if (!sample && !event->attributes.sample_id_all)
        time = decoder->counts.latest; /* it keeps its place among the samples */
    if (time > decoder->counts.latest)
        decoder->counts.latest = time;
    if (time > decoder->latest_alive && record.type != PERF_RECORD_EXIT)
        decoder->latest_alive = time;
    if (take_loss(decoder, &record, time) || record.body.overrun)
        return check_whole(&record, error);

    const size_t size = mbd_perf_record_size(bytes);
    const uint32_t room = (uint32_t)(sizeof(held_record) + (size + 7) / 8 * 8);
    void *item;
    MBD_TRY(mbd_merge_add(&decoder->merge, TAG_RECORDS, time, room, &item, error));
    held_record *held = item;
    *held = (held_record){time, (uint32_t)(event - catalogue->events), room};
    memcpy(held->bytes, bytes, size);
    return MBD_OK;
}

mbd_status mbd_decoder_add_spe(mbd_decoder *decoder, uint32_t number, uint32_t thread,
                               mbd_bytes *bytes, mbd_error *error) {
    spe_buffer *buffer;
    MBD_TRY(find_buffer(decoder, number, &buffer, error));
    buffer->thread = thread == MBD_PERF_NONE ? 0 : thread;
    if (!buffer->stream.midr)
        buffer->stream.midr = decoder->facts.midr;
    const mbd_tick_scale scale = decoder->facts.ticks;
    mbd_spe_access accesses[64];
    size_t count;
    unsigned flags = 0;
    while ((count = mbd_spe_decode(&buffer->stream, bytes, accesses, MBD_COUNT(accesses))) > 0) {
        for (const mbd_spe_access *access = accesses; access < accesses + count; access++) {
            if (access->time && scale.multiplier)
                buffer->last_time = mbd_ticks_to_time(&scale, access->time);
            /* Without times, it goes after the mappings that are known and before the exit. */
            const uint64_t time = buffer->last_time ? buffer->last_time : decoder->latest_alive;
            void *item;
            MBD_TRY(mbd_merge_add(&decoder->merge, number, time, sizeof *access, &item, error));
            mbd_spe_access *held = item;
            *held = *access;
            held->time = time;
            flags |= access->flags;
        }
        decoder->counts.spe_whole += count;
    }
    decoder->spe_timed |= buffer->last_time != 0;
    if (flags & MBD_SAMPLE_STORE)
        decoder->source->traits |= MBD_SOURCE_STORES;
    if (decoder->spe_timed)
        decoder->source->traits &= ~(uint32_t)MBD_SOURCE_UNTIMED;
    else if (decoder->counts.spe_whole)
        decoder->source->traits |= MBD_SOURCE_UNTIMED;
    decoder->counts.spe_broken += buffer->stream.broken;
    decoder->source->lost += buffer->stream.broken;
    buffer->stream.broken = 0;
    return MBD_OK;
}

/* Releasing them */

static mbd_status send_batch(mbd_decoder *decoder, mbd_error *error) {
    const size_t count = decoder->batch_count;
    decoder->batch_count = 0;
    if (count == 0)
        return MBD_OK;
    return mbd_scribe_accesses(decoder->scribe, decoder->batch_process, decoder->batch, count,
                               error);
}

MBD_INLINE mbd_status next_in_batch(mbd_decoder *decoder, uint32_t process, mbd_sample **sample,
                                    mbd_error *error) {
    if (process != decoder->batch_process || decoder->batch_count == BATCH)
        MBD_TRY(send_batch(decoder, error));
    decoder->batch_process = process;
    *sample = &decoder->batch[decoder->batch_count++];
    return MBD_OK;
}

static const turn *turn_at(const spe_buffer *buffer, uint64_t time) {
    const uint64_t oldest = buffer->turn_count > TURNS_KEPT ? buffer->turn_count - TURNS_KEPT : 0;
    for (uint64_t i = buffer->turn_count; i > oldest; i--)
        if (buffer->turns[(i - 1) % TURNS_KEPT].since <= time)
            return &buffer->turns[(i - 1) % TURNS_KEPT];
    return NULL;
}

MBD_INLINE mbd_status release_spe(mbd_decoder *decoder, const spe_buffer *buffer,
                                  const mbd_spe_access *held, mbd_error *error) {
    uint32_t process = 0, thread = held->context ? held->context : buffer->thread;
    const turn *running = decoder->spe_timed ? turn_at(buffer, held->time) : NULL;
    /* A context packet is exact, but numbers threads as they are outside any container. */
    if (running && (!held->context || held->context == running->thread || decoder->facts.live)) {
        process = running->process;
        thread = running->thread;
    }
    mbd_sample *sample;
    MBD_TRY(next_in_batch(decoder, process, &sample, error));
    *sample = (mbd_sample){
        .time = decoder->spe_timed ? held->time + decoder->facts.clock_offset : 0,
        .code = held->code,
        .address = held->address,
        .weight = held->total,
        .thread = thread,
        .level = held->level,
        .flags = held->flags,
        .issue = held->issue,
        .translation = held->translation,
    };
    decoder->counts.usable += held->address != 0;
    return MBD_OK;
}

static mbd_status release_switch(mbd_decoder *decoder, mbd_perf_record *record,
                                 const mbd_perf_fields *fields, mbd_error *error) {
    const bool out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
    turn next = {fields->time, fields->process, fields->thread};
    if (record->type == PERF_RECORD_SWITCH && out)
        return MBD_OK;
    if (record->type == PERF_RECORD_ITRACE_START || out) {
        next.process = mbd_bytes_u32(&record->body);
        next.thread = mbd_bytes_u32(&record->body);
    }
    if (fields->cpu == MBD_PERF_NONE || next.thread == MBD_PERF_NONE || record->body.overrun)
        return check_whole(record, error);
    spe_buffer *buffer;
    MBD_TRY(find_buffer(decoder, fields->cpu, &buffer, error));
    const turn *last = turn_at(buffer, UINT64_MAX);
    if (!last || last->thread != next.thread)
        buffer->turns[buffer->turn_count++ % TURNS_KEPT] = next;
    return MBD_OK;
}

static mbd_status release_tick(mbd_decoder *decoder, const struct perf_event_attr *event,
                               const mbd_perf_fields *fields, mbd_sample *tick, mbd_error *error) {
    mbd_registers registers = {.architecture = decoder->facts.architecture};
    registers.known = event->sample_regs_user & ((UINT64_C(1) << MBD_MOST_REGISTERS) - 1);
    const uint8_t *value = fields->registers;
    for (uint64_t left = registers.known; left; left &= left - 1, value += sizeof(uint64_t))
        registers.values[__builtin_ctzll(left)] = mbd_load_u64(value);
    tick->weight = fields->period;
    if (!tick->weight)
        tick->weight = event->freq && event->sample_freq ? 1000000000 / event->sample_freq
                                                         : event->sample_period;
    decoder->counts.usable++;
    MBD_TRY(send_batch(decoder, error));
    return mbd_scribe_tick(decoder->scribe, fields->process, tick, &registers, error);
}

static mbd_status release_sample(mbd_decoder *decoder, const mbd_perf_event *event,
                                 mbd_perf_record *record, mbd_perf_fields *fields, uint64_t time,
                                 mbd_error *error) {
    mbd_perf_read_sample(&event->attributes, &record->body, fields);
    MBD_TRY(check_whole(record, error));
    mbd_sample sample = {.time = time, .code = fields->code, .thread = fields->thread};
    const bool user = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
    /* In the kernel, the registers are those of the system call, and not of this moment. */
    if (event->use == MBD_USE_TICKS && user && fields->registers)
        return release_tick(decoder, &event->attributes, fields, &sample, error);
    if (event->use != MBD_USE_TICKS) {
        if (decoder->facts.live && !user)
            return MBD_OK;
        sample.address = fields->address;
        sample.weight = fields->weight;
        sample.level = mbd_data_source_level(fields->data_source);
        sample.flags = mbd_data_source_flags(fields->data_source);
        if (sample.flags & MBD_SAMPLE_STORE)
            decoder->source->traits |= MBD_SOURCE_STORES;
        decoder->counts.usable += sample.address != 0;
    }
    mbd_sample *slot;
    MBD_TRY(next_in_batch(decoder, fields->process, &slot, error));
    *slot = sample;
    return MBD_OK;
}

static mbd_status release_map(mbd_decoder *decoder, mbd_perf_record *record, uint64_t time,
                              mbd_error *error) {
    mbd_bytes *body = &record->body;
    mbd_map_event map = {.time = time, .process = mbd_bytes_u32(body)};
    (void)mbd_bytes_u32(body);
    map.start = mbd_bytes_u64(body);
    map.length = mbd_bytes_u64(body);
    map.offset = mbd_bytes_u64(body);
    map.protection =
        PROT_READ | (record->misc & PERF_RECORD_MISC_MMAP_DATA ? PROT_WRITE : PROT_EXEC);
    if (record->type == PERF_RECORD_MMAP2) {
        const uint8_t *file = mbd_bytes_take(body, 1, 4 + MBD_MOST_BUILD_ID_BYTES);
        if (file && record->misc & MBD_PERF_MISC_MMAP_BUILD_ID) {
            map.build_id_bytes = (uint8_t)mbd_min(file[0], MBD_MOST_BUILD_ID_BYTES);
            memcpy(map.build_id, file + 4, map.build_id_bytes);
        }
        map.protection = (int)mbd_bytes_u32(body);
        (void)mbd_bytes_u32(body);
    }
    map.name = mbd_bytes_string(body, body->left);
    MBD_TRY(check_whole(record, error));
    /* The kernel's own mappings belong to no process. */
    if (map.process == MBD_PERF_NONE || map.length == 0 || map.length > UINT64_MAX - map.start)
        return MBD_OK;
    if (map.build_id_bytes == 0)
        mbd_catalogue_find_build_id(&decoder->facts.catalogue, &map);
    return mbd_scribe_map(decoder->scribe, &map, error);
}

static mbd_status release_name(mbd_decoder *decoder, mbd_perf_record *record, uint64_t time,
                               mbd_error *error) {
    const uint32_t process = mbd_bytes_u32(&record->body);
    const uint32_t thread = mbd_bytes_u32(&record->body);
    const char *name = mbd_bytes_string(&record->body, record->body.left);
    MBD_TRY(check_whole(record, error));
    if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
        MBD_TRY(mbd_scribe_exec(decoder->scribe, time, process, error));
    return mbd_scribe_name(decoder->scribe, process, thread, name, error);
}

static mbd_status release_task(mbd_decoder *decoder, mbd_perf_record *record, uint64_t time,
                               mbd_error *error) {
    const uint32_t process = mbd_bytes_u32(&record->body);
    const uint32_t parent = mbd_bytes_u32(&record->body);
    const uint32_t thread = mbd_bytes_u32(&record->body);
    MBD_TRY(check_whole(record, error));
    if (record->type == PERF_RECORD_EXIT)
        return mbd_scribe_exit(decoder->scribe, time, process, thread, error);
    /* perf makes one up for a process that was already running, and then lists its mappings. */
    const bool made_up = record->misc & PERF_RECORD_MISC_FORK_EXEC;
    return mbd_scribe_fork(decoder->scribe, time, made_up ? process : parent, process, thread,
                           error);
}

static mbd_status release_record(mbd_decoder *decoder, const held_record *held, mbd_error *error) {
    const mbd_perf_event *event = &decoder->facts.catalogue.events[held->event];
    const uint64_t time = held->time + decoder->facts.clock_offset;
    mbd_perf_record record = mbd_perf_record_at(held->bytes);
    mbd_perf_fields fields;
    mbd_perf_read_stamp(&event->attributes, &record, &fields);
    switch (record.type) {
    case PERF_RECORD_SAMPLE:
        return release_sample(decoder, event, &record, &fields, time, error);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        MBD_TRY(send_batch(decoder, error));
        return release_map(decoder, &record, time, error);
    case PERF_RECORD_COMM:
        MBD_TRY(send_batch(decoder, error));
        return release_name(decoder, &record, time, error);
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        MBD_TRY(send_batch(decoder, error));
        return release_task(decoder, &record, time, error);
    default:
        return release_switch(decoder, &record, &fields, error);
    }
}

mbd_status mbd_decoder_release(mbd_decoder *decoder, uint64_t until, size_t keep,
                               mbd_error *error) {
    mbd_merge *merge = &decoder->merge;
    MBD_TRY(mbd_merge_seal(merge, error));
    const void *item;
    uint32_t tag;
    while (merge->held > keep && (item = mbd_merge_first(merge, until, &tag))) {
        const bool record = tag == TAG_RECORDS;
        const mbd_status status =
            record ? release_record(decoder, item, error)
                   : release_spe(decoder, decoder->buffers.items[tag], item, error);
        mbd_merge_drop(merge, record ? ((const held_record *)item)->size : sizeof(mbd_spe_access));
        MBD_TRY(status);
    }
    return send_batch(decoder, error);
}
