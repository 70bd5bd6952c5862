/* Looking at a live process through /proc. No event reports munmap or mremap, or what is in RAM. */
#ifndef MBD_PROFILE_SURVEY_H
#define MBD_PROFILE_SURVEY_H

#include "profile/space.h"

/* A process's mappings at one time. All zero when there is none. */
typedef struct mbd_survey {
    uint64_t time; /* just before they were read */
    char *lines;   /* each ends in one NUL or more */
    size_t size;
} mbd_survey;

/* Replaces the survey. It is empty if the process has gone, or may not be looked at. */
void mbd_survey_take(mbd_survey *survey, mbd_space *space);
void mbd_survey_free(mbd_survey *survey);

/* The same through one thread, and with no space. */
void mbd_survey_read(mbd_survey *survey, uint32_t process, uint32_t thread);

/* Gives each mapping in the order of addresses. Start with `*position` at 0. */
bool mbd_survey_next(const mbd_survey *survey, size_t *position, mbd_map_event *event);

/* Makes the space agree with the survey. */
mbd_status mbd_survey_apply(const mbd_survey *survey, mbd_space *space, mbd_error *error);

/* Adds only the mapping around `address`, as having been there at `time`. */
mbd_status mbd_survey_apply_at(const mbd_survey *survey, mbd_space *space, uint64_t address,
                               uint64_t time, mbd_error *error);

/* Estimates how much of each occupant that has been stated is in RAM. */
void mbd_survey_residency(mbd_space *space);

#endif
