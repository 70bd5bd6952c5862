/* A process's mappings, and the sizes of their pages. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/search.h"
#include "platform/clock.h"
#include "platform/sysfs.h"
#include "tier/atlas.h"

enum { SURVEY_REST = 400 }; /* times as long as reading the mappings took */

size_t mbd_areas_search(const mbd_atlas *atlas, uint64_t address) {
    size_t i = 0;
    MBD_SEARCH(i, atlas->areas.count, atlas->areas.items[i].end <= address);
    return i;
}

mbd_cell mbd_cell_around(const mbd_atlas *atlas, size_t index, uint64_t address) {
    const mbd_area *area = &atlas->areas.items[index];
    const uint64_t step = address & -area->grid;
    const uint64_t file = mbd_mix_key(area->device, area->inode);
    return (mbd_cell){.start = step > area->start ? step : area->start,
                      .end = step + area->grid < area->end ? step + area->grid : area->end,
                      .backing = area->device ? mbd_mix_key(file, area->start - area->offset) : 0,
                      .area = index,
                      .is_hugetlb = area->is_hugetlb};
}

/* A hugetlbfs has no disk, and so a major number of 0. */
static bool may_be_hugetlb(const mbd_area *area) {
    return area->device && area->device >> 32 == 0;
}

static mbd_status note_page_size(mbd_atlas *atlas, uint64_t address, int64_t bytes,
                                 mbd_error *error) {
    const size_t index = mbd_areas_search(atlas, address);
    const mbd_area *area = index < atlas->areas.count ? &atlas->areas.items[index] : NULL;
    if (!area || area->start != address || !may_be_hugetlb(area))
        return MBD_OK;
    int64_t *known =
        mbd_dictionary_add(&atlas->workshop->devices, area->device, sizeof *known, error);
    if (!known)
        return MBD_ERROR_MEMORY;
    *known = bytes;
    return MBD_OK;
}

/* Only smaps gives the size of pages, and it walks every page table. But a device has one size. */
static mbd_status learn_page_sizes(mbd_atlas *atlas, mbd_error *error) {
    static const char label[] = "KernelPageSize:";
    const int descriptor = mbd_member_file(&atlas->member, O_RDONLY, "smaps");
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    if (!file) {
        if (descriptor >= 0)
            (void)close(descriptor);
        return MBD_OK;
    }
    mbd_status status = MBD_OK;
    char *line = NULL;
    size_t room = 0;
    for (uint64_t start = 0; status == MBD_OK && getline(&line, &room, file) > 0;) {
        char *after = NULL;
        const uint64_t number = strtoull(line, &after, 16);
        if (*after == '-')
            start = number;
        else if (strncmp(line, label, strlen(label)) == 0)
            status =
                note_page_size(atlas, start, strtoll(line + strlen(label), NULL, 10) * 1024, error);
    }
    free(line);
    (void)fclose(file);
    return status;
}

static bool has_hugetlb_pages(const mbd_atlas *atlas) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/status", atlas->member.process);
    return mbd_read_kibibytes(path, "HugetlbPages:") > 0;
}

/* Says whether an area turned out to have other pages than was thought. */
static mbd_status size_pages(mbd_atlas *atlas, bool *changed, mbd_error *error) {
    const mbd_workshop *workshop = atlas->workshop;
    bool unknown = false;
    for (const mbd_area *it = atlas->areas.items; it < atlas->areas.items + atlas->areas.count;
         it++)
        unknown |= may_be_hugetlb(it) && !mbd_dictionary_find(&workshop->devices, it->device);
    if (unknown && has_hugetlb_pages(atlas))
        MBD_TRY(learn_page_sizes(atlas, error));
    const int64_t small = sysconf(_SC_PAGESIZE);
    const int64_t grid = mbd_min((int64_t)workshop->block_bytes, MBD_MOST_PAGES * small);
    for (mbd_area *it = atlas->areas.items; it < atlas->areas.items + atlas->areas.count; it++) {
        const int64_t *known = mbd_dictionary_find(&workshop->devices, it->device);
        const int64_t bytes = known && *known > small ? *known : small;
        *changed |= it->page_bytes != bytes;
        it->page_bytes = bytes;
        it->is_hugetlb = bytes > small;
        it->grid = (uint64_t)(it->is_hugetlb ? bytes : grid);
    }
    return MBD_OK;
}

static mbd_status list_areas(mbd_atlas *atlas, mbd_error *error) {
    atlas->areas.count = 0;
    uint64_t reached = 0;
    mbd_map_event line;
    for (size_t at = 0; mbd_survey_next(&atlas->survey, &at, &line);) {
        /* Left out are reservations, the kernel's own pages, and lines that overlap because the
         * mappings changed while they were being read. */
        if (!line.protection || strncmp(line.name, "[v", 2) == 0 || line.start < reached)
            continue;
        reached = line.start + line.length;
        const mbd_area area = {.start = line.start,
                               .end = reached,
                               .offset = line.offset,
                               .device = line.device,
                               .inode = line.inode,
                               .name = line.name,
                               .is_code = line.protection & PROT_EXEC};
        MBD_APPEND(atlas->areas, area, error);
    }
    return MBD_OK;
}

mbd_status mbd_areas_read(mbd_atlas *atlas, bool *changed, mbd_error *error) {
    const uint64_t began = mbd_time_worked();
    const uint32_t process = (uint32_t)atlas->member.process;
    mbd_survey now = {0};
    mbd_survey_read(&now, process, process);
    *changed =
        now.size && mbd_member_lives(&atlas->member) &&
        (now.size != atlas->survey.size || memcmp(now.lines, atlas->survey.lines, now.size) != 0);
    if (*changed) {
        mbd_survey_free(&atlas->survey);
        atlas->survey = now;
        MBD_TRY(list_areas(atlas, error));
    } else {
        mbd_survey_free(&now);
    }
    atlas->next_survey = mbd_now() + SURVEY_REST * (mbd_time_worked() - began);
    return atlas->areas.count ? size_pages(atlas, changed, error) : MBD_OK;
}
