#include "profile/survey.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/search.h"
#include "platform/clock.h"
#include "profile/tasks.h"

void mbd_survey_free(mbd_survey *survey) {
    free(survey->lines);
    survey->lines = NULL;
    survey->time = survey->size = 0;
}

/* The kernel writes a newline in a path as \012, and those four characters as they are too. The
 * line is then padded with NULs up to `end`. */
static void restore_newlines(char *line, const char *end) {
    static const char escape[] = "\\012";
    char *found = strstr(line, escape);
    const char *path = found ? strchr(line, '/') : NULL;
    if (!path || access(path, F_OK) == 0)
        return;
    for (; found; found = strstr(found, escape)) {
        *found++ = '\n';
        memmove(found, found + 3, (size_t)(end - found) - 2);
        memset(strchr(found, '\0'), 0, 3);
    }
}

void mbd_survey_read(mbd_survey *survey, uint32_t process, uint32_t thread) {
    mbd_survey_free(survey);
    survey->time = mbd_now();
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%u/task/%u/maps", process, thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    size_t room = 0;
    const ssize_t size = getdelim(&survey->lines, &room, '\0', file);
    survey->size = size > 0 && !ferror(file) ? (size_t)size : 0;
    (void)fclose(file);
    for (char *line = survey->lines, *end = NULL; survey->size && (end = strchr(line, '\n'));
         line = end + 1) {
        *end = '\0';
        restore_newlines(line, end);
    }
}

void mbd_survey_take(mbd_survey *survey, mbd_space *space) {
    mbd_survey_read(survey, space->process, space->witness);
    /* A thread that has ended shows no memory, and the first may end before the others. */
    mbd_tasks tasks = survey->size ? (mbd_tasks){0} : mbd_tasks_of((int)space->process);
    for (int thread = 0; (thread = mbd_tasks_next(&tasks));)
        if (!survey->size) {
            space->witness = (uint32_t)thread;
            mbd_survey_read(survey, space->process, space->witness);
        }
}

/* A line is "start-end rwxp offset device inode name". */
bool mbd_survey_next(const mbd_survey *survey, size_t *position, mbd_map_event *event) {
    if (*position >= survey->size)
        return false;
    char *at = survey->lines + *position;
    *position += strlen(at);
    while (*position < survey->size && !survey->lines[*position])
        ++*position;
    *event = (mbd_map_event){.time = survey->time, .start = strtoull(at, &at, 16)};
    event->length = strtoull(at + (*at == '-'), &at, 16) - event->start;
    if (strlen(at) < sizeof " rwxp")
        return false;
    event->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
                        (at[3] == 'x' ? PROT_EXEC : 0);
    event->offset = strtoull(at + strlen(" rwxp"), &at, 16);
    event->device = strtoull(at, &at, 16) << 32;
    event->device |= strtoull(at + (*at == ':'), &at, 16);
    event->inode = strtoull(at, &at, 10);
    event->name = at + strspn(at, " ");
    return true;
}

mbd_status mbd_survey_apply(const mbd_survey *survey, mbd_space *space, mbd_error *error) {
    uint64_t end = 0;
    mbd_map_event event;
    for (size_t at = 0; mbd_survey_next(survey, &at, &event); end = event.start + event.length) {
        MBD_TRY(mbd_space_unmap(space, end, event.start, survey->time, error));
        MBD_TRY(mbd_space_map(space, &event, error));
    }
    space->surveyed = survey->size ? survey->time : space->surveyed;
    return MBD_OK;
}

/* The position of the line that has this byte, or that it follows. */
static size_t line_at(const mbd_survey *survey, size_t byte) {
    while (byte && (!survey->lines[byte] || survey->lines[byte - 1]))
        byte--;
    return byte;
}

mbd_status mbd_survey_apply_at(const mbd_survey *survey, mbd_space *space, uint64_t address,
                               uint64_t time, mbd_error *error) {
    size_t byte = 0;
    MBD_SEARCH(byte, survey->size,
               strtoull(survey->lines + line_at(survey, byte), NULL, 16) <= address);
    size_t position = byte ? line_at(survey, byte - 1) : 0;
    mbd_map_event event;
    if (!mbd_survey_next(survey, &position, &event) || address - event.start >= event.length)
        return MBD_OK;
    event.time = time;
    return mbd_space_map(space, &event, error);
}

/* The page table is read in runs, spread over the region: all of it up to 64 MiB of small pages. */
static bool count_resident(int pagemap, const mbd_region *region, uint64_t *bytes) {
    enum { RUN = 64, MOST_RUNS = 256, PRESENT = 63 };
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t first = (int64_t)(region->start / (uint64_t)page);
    const int64_t pages =
        mbd_divide_up((int64_t)(region->start % (uint64_t)page + region->extent), page);
    const int64_t stride = mbd_max(RUN, mbd_divide_up(pages, MOST_RUNS));
    int64_t seen = 0;
    int64_t present = 0;
    for (int64_t at = 0; at < pages; at += stride) {
        uint64_t entries[RUN];
        const int64_t count = mbd_min(RUN, pages - at);
        if (pread(pagemap, entries, (size_t)count * 8, (first + at) * 8) != count * 8)
            return false;
        for (int64_t i = 0; i < count; i++)
            present += (int64_t)(entries[i] >> PRESENT);
        seen += count;
    }
    *bytes = present == seen ? region->extent
                             : (uint64_t)((double)region->extent * (double)present / (double)seen);
    return true;
}

static void measure(int pagemap, mbd_occupant *occupant) {
    mbd_region *region = &occupant->region;
    uint64_t bytes = 0;
    if (!occupant->number || region->resident_bytes == region->extent ||
        !count_resident(pagemap, region, &bytes))
        return;
    const bool grew = !region->has_resident || bytes > region->resident_bytes;
    occupant->measured = grew && bytes < region->extent ? mbd_now() : 0;
    occupant->changed |= grew;
    region->has_resident = true;
    region->resident_bytes = grew ? bytes : region->resident_bytes;
}

void mbd_survey_residency(mbd_space *space) {
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%u/task/%u/pagemap", space->process, space->witness);
    const int pagemap = open(path, O_RDONLY | O_CLOEXEC);
    if (pagemap < 0)
        return;
    const mbd_spans *both[] = {&space->mappings, &space->inner};
    const mbd_occupant *last = NULL;
    for (int i = 0; i < 2; i++)
        MBD_FOR_EACH_SPAN (it, both[i]) {
            if (it->occupant != last)
                measure(pagemap, mbd_space_holder(space, it->occupant));
            last = it->occupant;
        }
    close(pagemap);
}
