/* Which files in a folder are its model. */
#ifndef MBD_FILES_FOLDER_H
#define MBD_FILES_FOLDER_H

#include "files/storage.h"

#define MBD_INDEX_ENDING ".safetensors.index.json"
#define MBD_USUAL_INDEX "model" MBD_INDEX_ENDING

typedef struct mbd_paths {
    const char **items; /* for the caller to free, after a failure too */
    size_t count;
} mbd_paths;

/* Gives one file, which may lead to others, or several safetensors files to read as one model.
 * The paths lie in the arena. */
mbd_status mbd_folder_choose(const char *folder, mbd_arena *arena, mbd_paths *chosen,
                             mbd_error *error);

#endif
