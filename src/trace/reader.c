/* Reading a trace as a stream, a chunk at a time. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/options.h"
#include "platform/output.h"
#include "trace/statement.h"

typedef struct named_region {
    mbd_region region;
    char name[];
} named_region;

struct mbd_trace_reader {
    FILE *file;
    named_region **regions; /* by number; several processes may write them out of order */
    size_t region_room;
    mbd_sink sink; /* for all but the samples */
    bool has_source;
    bool at_end;
    bool closed; /* the writer's last chunk has been seen */
    bool cut;
    int64_t chunk_offset;
    size_t chunk_size;
    const uint8_t *at; /* the samples of this chunk that are still to come */
    const uint8_t *end;
    mbd_run_state state;
    uint64_t left_in_run;
    uint8_t stated_places[MBD_MAX_REGIONS / 8 + 1]; /* a bit each */
    uint8_t chunk[MBD_CHUNK_MOST_BYTES];
    char path[];
};

static bool read_magic(FILE *file) {
    char magic[MBD_TRACE_MAGIC_BYTES];
    return fread(magic, sizeof magic, 1, file) == 1 &&
           memcmp(magic, MBD_TRACE_MAGIC, sizeof magic) == 0;
}

mbd_status mbd_is_trace(const char *path, bool *is_trace, mbd_error *error) {
    MBD_REQUIRE(path, error);
    MBD_REQUIRE(is_trace, error);
    return mbd_file_starts_with(path, MBD_TRACE_MAGIC, MBD_TRACE_MAGIC_BYTES, is_trace, error);
}

static mbd_status cannot_read(const mbd_trace_reader *reader, mbd_error *error) {
    return MBD_FAIL_IO(error, errno, "cannot read %s", reader->path);
}

static mbd_status damaged(const mbd_trace_reader *reader, const char *fault, mbd_error *error) {
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is damaged: the chunk at byte %" PRId64 " %s",
                    reader->path, reader->chunk_offset, fault);
}

static mbd_status read_header(mbd_trace_reader *reader, mbd_error *error) {
    reader->file = fopen(reader->path, "rbe");
    if (!reader->file)
        return cannot_read(reader, error);
    uint32_t version = 0;
    if (!read_magic(reader->file) || fread(&version, sizeof version, 1, reader->file) != 1)
        return ferror(reader->file)
                   ? cannot_read(reader, error)
                   : MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is not a membound trace", reader->path);
    if (version != MBD_TRACE_VERSION)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "%s is a trace of version %u, and this membound reads version %d",
                        reader->path, version, MBD_TRACE_VERSION);
    reader->chunk_offset = MBD_TRACE_HEADER_BYTES;
    return MBD_OK;
}

mbd_status mbd_trace_reader_open(const char *path, mbd_trace_reader **reader, mbd_error *error) {
    MBD_REQUIRE(reader, error);
    *reader = NULL;
    MBD_REQUIRE(path, error);
    const size_t path_bytes = strlen(path) + 1;
    mbd_trace_reader *made = calloc(1, sizeof *made + path_bytes);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made + path_bytes);
    memcpy(made->path, path, path_bytes);
    const mbd_status status = read_header(made, error);
    if (status == MBD_OK)
        *reader = made;
    else
        mbd_trace_reader_close(made);
    return status;
}

static const mbd_region *find_region(const mbd_trace_reader *reader, uint64_t number) {
    return number < reader->region_room && reader->regions[number]
               ? &reader->regions[number]->region
               : NULL;
}

static mbd_status make_room(mbd_trace_reader *reader, size_t number, mbd_error *error) {
    if (number < reader->region_room)
        return MBD_OK;
    const size_t room = 2 * number;
    named_region **regions = reallocarray(reader->regions, room, sizeof(named_region *));
    if (!regions)
        return MBD_FAIL_MEMORY(error, room * sizeof(named_region *));
    while (reader->region_room < room)
        regions[reader->region_room++] = NULL;
    reader->regions = regions;
    return MBD_OK;
}

static bool only_widens(const mbd_region *old, const mbd_region *region) {
    return old->kind == MBD_REGION_MEMORY && region->kind == MBD_REGION_MEMORY &&
           region->parent == old->parent && region->start <= old->start &&
           region->start + region->extent >= old->start + old->extent;
}

static mbd_status give_source(mbd_trace_reader *reader, const mbd_source *source,
                              mbd_error *error) {
    reader->has_source = true;
    return reader->sink.source ? reader->sink.source(reader->sink.context, source, error) : MBD_OK;
}

static mbd_status need_source(mbd_trace_reader *reader, mbd_error *error) {
    static const mbd_source lookups = {
        .name = "lookups", .settings = "", .command = "", .weight = MBD_WEIGHT_COUNT};
    return reader->has_source ? MBD_OK : give_source(reader, &lookups, error);
}

static mbd_status read_source(mbd_trace_reader *reader, const mbd_statement *statement,
                              mbd_error *error) {
    mbd_source source;
    return mbd_stated_source(statement, &source)
               ? give_source(reader, &source, error)
               : damaged(reader, "describes an impossible source", error);
}

static mbd_status keep_region(mbd_trace_reader *reader, uint32_t number, mbd_region region,
                              mbd_error *error) {
    /* A caller may hold on to a region, so a restated one stays where it is. */
    named_region *named = find_region(reader, number) ? reader->regions[number] : NULL;
    if (!named) {
        MBD_TRY(make_room(reader, number, error));
        const size_t name_bytes = strlen(region.name) + 1;
        named = reader->regions[number] = malloc(sizeof *named + name_bytes);
        if (!named)
            return MBD_FAIL_MEMORY(error, sizeof *named + name_bytes);
        memcpy(named->name, region.name, name_bytes);
    }
    region.name = named->name;
    named->region = region;
    return MBD_OK;
}

static mbd_status read_region(mbd_trace_reader *reader, const mbd_statement *statement,
                              mbd_error *error) {
    uint32_t number = 0;
    mbd_region region;
    const bool possible = mbd_stated_region(statement, &number, &region);
    const mbd_region *old = find_region(reader, number);
    if (!possible || (old && !only_widens(old, &region)) ||
        (region.parent && !find_region(reader, region.parent)))
        return damaged(reader, "describes an impossible region", error);
    MBD_TRY(keep_region(reader, number, region, error));
    const mbd_sink *sink = &reader->sink;
    return sink->region ? sink->region(sink->context, number, &region, error) : MBD_OK;
}

static mbd_status read_place(mbd_trace_reader *reader, const mbd_statement *statement,
                             mbd_error *error) {
    uint32_t number = 0;
    mbd_place place;
    if (!mbd_stated_place(statement, &number, &place))
        return damaged(reader, "describes an impossible place", error);
    reader->stated_places[number / 8] |= 1U << number % 8;
    const mbd_sink *sink = &reader->sink;
    return sink->place ? sink->place(sink->context, number, &place, error) : MBD_OK;
}

static mbd_status read_thread(mbd_trace_reader *reader, const mbd_statement *statement,
                              mbd_error *error) {
    uint32_t thread = 0;
    const char *name = NULL;
    if (!mbd_stated_thread(statement, &thread, &name))
        return damaged(reader, "describes an impossible thread", error);
    const mbd_sink *sink = &reader->sink;
    return sink->thread ? sink->thread(sink->context, thread, name, error) : MBD_OK;
}

typedef mbd_status statement_reader(mbd_trace_reader *, const mbd_statement *, mbd_error *);

static mbd_status read_statement(mbd_trace_reader *reader, statement_reader *read,
                                 mbd_error *error) {
    mbd_statement statement;
    return mbd_take_statement(reader->chunk + MBD_CHUNK_HEADER_BYTES,
                              reader->chunk + reader->chunk_size, &statement)
               ? read(reader, &statement, error)
               : damaged(reader, "has a broken number or name", error);
}

static mbd_status read_chunk(mbd_trace_reader *reader, mbd_error *error) {
    uint8_t *chunk = reader->chunk;
    reader->chunk_offset += (int64_t)reader->chunk_size;
    size_t wanted = MBD_CHUNK_HEADER_BYTES;
    size_t size = fread(chunk, 1, wanted, reader->file);
    if (size == wanted) {
        wanted += mbd_load_u16(chunk + MBD_CHUNK_LENGTH_AT);
        size += fread(chunk + size, 1, wanted - size, reader->file);
    }
    reader->chunk_size = size;
    if (ferror(reader->file))
        return cannot_read(reader, error);
    if (size < wanted) {
        reader->at_end = true;
        reader->cut = size > 0;
        return MBD_OK;
    }
    if (mbd_load_u32(chunk) != mbd_chunk_checksum(chunk, size))
        return damaged(reader, "does not match its checksum", error);
    switch (mbd_load_u16(chunk + MBD_CHUNK_KIND_AT)) {
    case MBD_CHUNK_REGION:
        return read_statement(reader, read_region, error);
    case MBD_CHUNK_SOURCE:
        return read_statement(reader, read_source, error);
    case MBD_CHUNK_PLACE:
        return read_statement(reader, read_place, error);
    case MBD_CHUNK_THREAD:
        return read_statement(reader, read_thread, error);
    case MBD_CHUNK_SAMPLES:
        reader->at = chunk + MBD_CHUNK_HEADER_BYTES;
        reader->end = chunk + size;
        reader->state = (mbd_run_state){0};
        return MBD_OK;
    case MBD_CHUNK_END:
        reader->closed = true;
        return MBD_OK;
    default:
        return MBD_OK; /* other kinds may be added without a new version */
    }
}

static mbd_status start_run(mbd_trace_reader *reader, mbd_error *error) {
    uint64_t *fields = reader->state.fields;
    uint64_t changed = 0;
    if (!mbd_take_varint(&reader->at, reader->end, &changed) || changed >> MBD_RUN_FIELDS)
        return damaged(reader, "has an impossible sample", error);
    for (; changed; changed &= changed - 1)
        if (!mbd_take_step(&reader->at, reader->end, &fields[__builtin_ctzll(changed)]))
            return damaged(reader, "has a broken number", error);
    if (fields[MBD_RUN_THREAD] > UINT32_MAX || fields[MBD_RUN_LEVEL] >= MBD_LEVEL_END ||
        (fields[MBD_RUN_FLAGS] | fields[MBD_RUN_ISSUE] | fields[MBD_RUN_TRANSLATION]) > UINT16_MAX)
        return damaged(reader, "has an impossible sample", error);
    const uint64_t place = fields[MBD_RUN_PLACE];
    if (place > MBD_MAX_REGIONS || (place && !(reader->stated_places[place / 8] >> place % 8 & 1)))
        return damaged(reader, "uses a place that has not been described", error);
    if (fields[MBD_RUN_REGION] && !find_region(reader, fields[MBD_RUN_REGION]))
        return damaged(reader, "uses a region that has not been described", error);
    reader->left_in_run = fields[MBD_RUN_LENGTH];
    return MBD_OK;
}

static mbd_status take_sample(mbd_trace_reader *reader, mbd_sample *sample, mbd_error *error) {
    const uint64_t *fields = reader->state.fields;
    if (!mbd_take_step(&reader->at, reader->end, &reader->state.address))
        return damaged(reader, "has a broken number", error);
    reader->left_in_run--;
    *sample = (mbd_sample){.time = fields[MBD_RUN_TIME],
                           .code = fields[MBD_RUN_CODE],
                           .address = reader->state.address,
                           .weight = fields[MBD_RUN_WEIGHT],
                           .thread = (uint32_t)fields[MBD_RUN_THREAD],
                           .region = (uint32_t)fields[MBD_RUN_REGION],
                           .level = (uint32_t)fields[MBD_RUN_LEVEL],
                           .place = (uint32_t)fields[MBD_RUN_PLACE],
                           .flags = (uint16_t)fields[MBD_RUN_FLAGS],
                           .issue = (uint16_t)fields[MBD_RUN_ISSUE],
                           .translation = (uint16_t)fields[MBD_RUN_TRANSLATION]};
    const mbd_region *region = find_region(reader, sample->region);
    if (region && sample->address - region->start >= region->extent)
        return damaged(reader, "has a sample outside its region", error);
    return MBD_OK;
}

mbd_status mbd_trace_reader_next(mbd_trace_reader *reader, mbd_sample *samples, size_t capacity,
                                 size_t *count, mbd_error *error) {
    MBD_REQUIRE(count, error);
    *count = 0;
    MBD_REQUIRE(reader, error);
    MBD_REQUIRE(samples, error);
    while (*count < capacity && !reader->at_end) {
        if (reader->left_in_run) {
            MBD_TRY(take_sample(reader, &samples[*count], error));
            ++*count;
        } else {
            MBD_TRY((reader->at == reader->end ? read_chunk : start_run)(reader, error));
        }
    }
    return MBD_OK;
}

static mbd_status replay(mbd_trace_reader *reader, mbd_error *error) {
    const mbd_sink *sink = &reader->sink;
    mbd_sample samples[256];
    for (size_t count = MBD_COUNT(samples); count == MBD_COUNT(samples);) {
        MBD_TRY(mbd_trace_reader_next(reader, samples, MBD_COUNT(samples), &count, error));
        MBD_TRY(need_source(reader, error));
        if (count && sink->samples)
            MBD_TRY(sink->samples(sink->context, samples, count, error));
    }
    return MBD_OK;
}

mbd_status mbd_trace_replay(const char *path, const mbd_sink *sink, bool *complete,
                            mbd_error *error) {
    MBD_REQUIRE(sink, error);
    mbd_trace_reader *reader = NULL;
    MBD_TRY(mbd_trace_reader_open(path, &reader, error));
    reader->sink = *sink;
    const mbd_status status = replay(reader, error);
    if (complete)
        *complete = mbd_trace_reader_complete(reader);
    mbd_trace_reader_close(reader);
    return status;
}

const mbd_region *mbd_trace_reader_region(const mbd_trace_reader *reader, uint32_t number) {
    return find_region(reader, number);
}

bool mbd_trace_reader_complete(const mbd_trace_reader *reader) {
    return reader->at_end && reader->closed && !reader->cut;
}

void mbd_trace_reader_close(mbd_trace_reader *reader) {
    if (!reader)
        return;
    if (reader->file)
        (void)fclose(reader->file);
    for (size_t i = 0; i < reader->region_room; i++)
        free(reader->regions[i]);
    free(reader->regions);
    free(reader);
}
