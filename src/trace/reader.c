/* Reading a trace as a stream, a chunk at a time. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/options.h"
#include "trace/layout.h"

typedef struct named_region {
    mbd_region region;
    char name[];
} named_region;

struct mbd_trace_reader {
    FILE *file;
    named_region **regions; /* by number; several processes may write them out of order */
    size_t region_room;
    bool at_end;
    bool closed; /* the writer's last chunk has been seen */
    bool cut;
    int64_t chunk_offset;
    size_t chunk_size;
    const uint8_t *at; /* the samples of this chunk that are still to come */
    const uint8_t *end;
    mbd_run_state state;
    uint64_t left_in_run;
    uint8_t chunk[MBD_CHUNK_MOST_BYTES];
    char path[];
};

static bool read_magic(FILE *file) {
    char magic[MBD_TRACE_MAGIC_BYTES];
    return fread(magic, sizeof magic, 1, file) == 1 &&
           memcmp(magic, MBD_TRACE_MAGIC, sizeof magic) == 0;
}

bool mbd_is_trace(const char *path) {
    struct stat status;
    FILE *file =
        path && stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    const bool found = read_magic(file);
    (void)fclose(file);
    return found;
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

static mbd_status read_region(mbd_trace_reader *reader, const uint8_t *at, const uint8_t *end,
                              mbd_error *error) {
    uint64_t number = 0;
    uint64_t kind = 0;
    mbd_region region = {0};
    uint64_t *const fields[] = {&number, &kind, &region.start, &region.extent, &region.unit_bytes};
    for (size_t i = 0; i < MBD_COUNT(fields); i++)
        if (!mbd_take_varint(&at, end, fields[i]))
            return damaged(reader, "has a broken number", error);
    region.kind = (mbd_region_kind)kind;
    const size_t length = (size_t)(end - at);
    if (number == 0 || number > MBD_MAX_REGIONS || find_region(reader, number) ||
        kind > MBD_REGION_TABLE || !mbd_region_is_valid(&region) || length > MBD_MAX_REGION_NAME)
        return damaged(reader, "describes an impossible region", error);
    MBD_TRY(make_room(reader, number, error));
    named_region *named = calloc(1, sizeof *named + length + 1);
    if (!named)
        return MBD_FAIL_MEMORY(error, sizeof *named + length + 1);
    region.name = memcpy(named->name, at, length);
    named->region = region;
    reader->regions[number] = named;
    return MBD_OK;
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
        return read_region(reader, chunk + MBD_CHUNK_HEADER_BYTES, chunk + size, error);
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
    const unsigned changed = *reader->at++;
    for (int field = 0; field < MBD_RUN_FIELDS; field++)
        if (changed >> field & 1 && !mbd_take_step(&reader->at, reader->end, &fields[field]))
            return damaged(reader, "has a broken number", error);
    if (changed >> MBD_RUN_FIELDS || (fields[MBD_RUN_THREAD] | fields[MBD_RUN_LEVEL]) > UINT32_MAX)
        return damaged(reader, "has an impossible sample", error);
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
                           .level = (uint32_t)fields[MBD_RUN_LEVEL]};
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
