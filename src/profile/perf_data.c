#include "profile/perf_data.h"

#include <inttypes.h>

#include "profile/perf_header.h"

/* SPE's packets reach a capture a whole buffer at a time, however long that took to fill, so perf's
 * rounds do not bound how late they come. This much covers the 2 MiB that perf takes at once from
 * each of 128 CPUs. What comes later still is passed on late, and not lost. */
#define MOST_HELD ((size_t)256 << 20)
#define RELEASED_AT_ONCE ((size_t)1 << 20)

enum { LAST_RECORD_TYPE = 255 };

typedef struct importer {
    mbd_input *input;
    mbd_scribe *scribe;
    mbd_decoder *decoder;
    mbd_inflater *inflater;
    mbd_perf_header header;
    bool described;
    bool cut; /* the input ended within a record */
    uint64_t latest_of_last_round;
} importer;

static bool is_spe(const importer *self) {
    return mbd_decoder_facts_of(self->decoder)->catalogue.use == MBD_USE_SPE;
}

static mbd_status release(importer *self, uint64_t until, size_t keep, mbd_error *error) {
    if (!self->described)
        MBD_TRY(mbd_perf_header_describe(&self->header, mbd_scribe_source(self->scribe), error));
    self->described = true;
    return mbd_decoder_release(self->decoder, until, keep, error);
}

static mbd_status limit_memory(importer *self, mbd_error *error) {
    if (mbd_decoder_held(self->decoder) <= MOST_HELD)
        return MBD_OK;
    return release(self, UINT64_MAX, MOST_HELD - RELEASED_AT_ONCE, error);
}

/* A round reads every buffer once, so nothing after it is older than the round before. */
static mbd_status finish_round(importer *self, mbd_error *error) {
    const uint64_t until = self->latest_of_last_round;
    self->latest_of_last_round = mbd_decoder_counts_of(self->decoder)->latest;
    return until == 0 || is_spe(self) ? MBD_OK : release(self, until, 0, error);
}

/* Takes the next record, or gives NULL if `bytes` does not hold all of it. */
static mbd_status next_record(mbd_bytes *bytes, const uint8_t **record, mbd_error *error) {
    *record = NULL;
    if (bytes->left < MBD_PERF_HEADER_BYTES)
        return MBD_OK;
    const uint32_t type = mbd_load_u32(bytes->at);
    const size_t size = mbd_perf_record_size(bytes->at);
    if (size < MBD_PERF_HEADER_BYTES || type == 0 || type > LAST_RECORD_TYPE)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "a record has type %" PRIu32 " and size %zu",
                        type, size);
    if (size <= bytes->left)
        *record = mbd_bytes_take(bytes, 1, size);
    return MBD_OK;
}

static mbd_status take_plain(importer *self, const uint8_t *record, mbd_error *error) {
    const uint32_t type = mbd_load_u32(record);
    if (type == MBD_PERF_FINISHED_ROUND)
        return finish_round(self, error);
    if (type >= MBD_PERF_ATTRIBUTES)
        return mbd_perf_header_take(&self->header, mbd_perf_record_at(record), error);
    MBD_TRY(mbd_decoder_add_record(self->decoder, record, error));
    return limit_memory(self, error);
}

static mbd_status take_compressed(importer *self, mbd_perf_record packed, mbd_error *error) {
    if (packed.type == MBD_PERF_COMPRESSED_2) { /* which is padded */
        const uint64_t size = mbd_bytes_u64(&packed.body);
        if (size > packed.body.left)
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "a compressed record overruns its size");
        packed.body.left = size;
    }
    for (bool more = true; more;) {
        mbd_bytes *plain;
        const uint8_t *record;
        MBD_TRY(mbd_inflate(&self->inflater, &packed.body, &plain, &more, error));
        MBD_TRY(next_record(plain, &record, error));
        while (record) {
            MBD_TRY(take_plain(self, record, error));
            MBD_TRY(next_record(plain, &record, error));
        }
    }
    return MBD_OK;
}

/* What follows a record without being counted in its size. */
typedef struct payload {
    uint64_t size;
    bool spe;
    uint32_t buffer, thread;
} payload;

static mbd_status take_payload(importer *self, payload rest, mbd_error *error) {
    enum { LONGER_THAN_A_PACKET = 16 };
    mbd_bytes *waiting = &self->input->bytes;
    while (rest.size > 0 && !self->cut) {
        const size_t least = rest.size < LONGER_THAN_A_PACKET ? rest.size : LONGER_THAN_A_PACKET;
        MBD_TRY(mbd_input_fill(self->input, least, error));
        self->cut = waiting->left < least;
        size_t count = rest.size < waiting->left ? rest.size : waiting->left;
        if (rest.spe) {
            mbd_bytes packets = {.at = waiting->at, .left = count};
            MBD_TRY(mbd_decoder_add_spe(self->decoder, rest.buffer, rest.thread, &packets, error));
            MBD_TRY(limit_memory(self, error));
            if (count < rest.size) /* part of a packet waits for its rest, if there is any */
                count -= packets.left;
        }
        (void)mbd_bytes_take(waiting, count, 1);
        rest.size -= count;
    }
    return MBD_OK;
}

static mbd_status take_auxtrace(importer *self, mbd_bytes body, mbd_error *error) {
    payload rest = {.size = mbd_bytes_u64(&body), .spe = is_spe(self)};
    (void)mbd_bytes_take(&body, 2, sizeof(uint64_t));
    const uint32_t index = mbd_bytes_u32(&body);
    rest.thread = mbd_bytes_u32(&body);
    const uint32_t cpu = mbd_bytes_u32(&body);
    rest.buffer = cpu == MBD_PERF_NONE ? index : cpu;
    if (body.overrun)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "an AUXTRACE record is too short for its fields");
    return take_payload(self, rest, error);
}

static mbd_status take_record(importer *self, const uint8_t *bytes, mbd_error *error) {
    mbd_perf_record record = mbd_perf_record_at(bytes);
    switch (record.type) {
    case MBD_PERF_COMPRESSED:
    case MBD_PERF_COMPRESSED_2:
        return take_compressed(self, record, error);
    case MBD_PERF_AUXTRACE:
        return take_auxtrace(self, record.body, error);
    case MBD_PERF_TRACING_DATA:
        return take_payload(self, (payload){.size = mbd_bytes_u32(&record.body)}, error);
    default:
        return take_plain(self, bytes, error);
    }
}

static mbd_status take_records(importer *self, mbd_error *error) {
    mbd_input *input = self->input;
    while (!self->cut) {
        const uint8_t *record;
        MBD_TRY(next_record(&input->bytes, &record, error));
        if (record) {
            MBD_TRY(take_record(self, record, error));
            continue;
        }
        const size_t waiting = input->bytes.left;
        MBD_TRY(mbd_input_fill(input, waiting + 1, error));
        if (input->bytes.left == waiting) {
            self->cut = waiting > 0 || mbd_inflater_waits(self->inflater);
            break;
        }
    }
    return MBD_OK;
}

static mbd_status run(importer *self, uint64_t file_size, bool *complete, mbd_error *error) {
    mbd_perf_ending ending = MBD_ENDING_OPEN;
    if (file_size)
        MBD_TRY(mbd_perf_header_read_file(&self->header, self->input, file_size, &ending, error));
    const mbd_status status = take_records(self, error);
    if (status == MBD_ERROR_CONTENT)
        mbd_error_prefix(error, "near byte %" PRIu64, mbd_input_position(self->input));
    MBD_TRY(status);
    if (self->cut && ending == MBD_ENDING_STATED)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "its last record overruns the end of its data");
    const mbd_decoder_counts *counts = mbd_decoder_counts_of(self->decoder);
    /* A full buffer cuts one record short. Many more, and the rest cannot be trusted either. */
    if (counts->spe_broken > 1 + counts->spe_whole / 16)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "%" PRIu64 " of its %" PRIu64 " SPE records are not made of packets",
                        counts->spe_broken, counts->spe_broken + counts->spe_whole);
    *complete = !self->cut && ending != MBD_ENDING_UNFINISHED;
    const mbd_catalogue *catalogue = &mbd_decoder_facts_of(self->decoder)->catalogue;
    if (catalogue->use != MBD_USE_NONE && catalogue->event_count > 0)
        MBD_TRY(release(self, UINT64_MAX, 0, error));
    if (counts->usable > 0)
        return mbd_scribe_flush(self->scribe, error);
    if (!*complete || catalogue->event_count == 0)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "it is truncated before any memory sample");
    return mbd_perf_refuse_without_addresses(error);
}

static void name_capture(const char *name, mbd_status status, mbd_error *error) {
    if (error && status == MBD_ERROR_CONTENT) {
        const mbd_error fault = *error;
        mbd_error_set(error, status, 0,
                      "%s is damaged: %s. Copy it again from where it was recorded, or record "
                      "it again",
                      name, fault.message);
    } else if (status == MBD_ERROR_UNSUPPORTED) {
        mbd_error_prefix(error, "%s", name);
    }
}

mbd_status mbd_perf_data_replay(mbd_input *input, uint64_t file_size, const mbd_sink *sink,
                                bool *complete, mbd_error *error) {
    importer self = {.input = input};
    mbd_status status = mbd_scribe_create(sink, false, &self.scribe, error);
    if (status == MBD_OK)
        status = mbd_decoder_create(self.scribe, &self.decoder, error);
    self.header.decoder = self.decoder;
    if (status == MBD_OK)
        status = run(&self, file_size, complete, error);
    name_capture(input->name, status, error);
    mbd_inflater_destroy(self.inflater);
    mbd_decoder_destroy(self.decoder);
    if (self.scribe)
        mbd_scribe_destroy(self.scribe);
    return status;
}
