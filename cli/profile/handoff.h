/* Reading a capture on one thread while a sink takes its samples on another. */
#ifndef CLI_HANDOFF_H
#define CLI_HANDOFF_H

#include <membound/profile.h>

/* As mbd_capture_replay. The sink gets the same things in the same order, one call at a time. */
mbd_status replay_with_handoff(const char *path, const mbd_sink *sink, bool *complete,
                               mbd_error *error);

#endif
