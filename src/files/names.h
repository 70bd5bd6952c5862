/* Taking apart the names of files and tensors, and listing them in messages. */
#ifndef MBD_FILES_NAMES_H
#define MBD_FILES_NAMES_H

#include "files/model.h"

bool mbd_ends_with(const char *text, const char *ending);

/* What follows the last slash. */
const char *mbd_file_name(const char *path);

/* The path of `name` in the folder that holds `path`. Links are not followed, because a download
 * cache links each file of a model to a different place. NULL when memory runs out. */
const char *mbd_path_beside(mbd_arena *arena, const char *path, const char *name);

/* A file named like "model-00002-of-00005.gguf". */
typedef struct mbd_part {
    const char *path;
    int stem;   /* the length of the path before "-00002" */
    int digits; /* in the first number */
    int number; /* from 1 */
    int count;
    const char *tail; /* from "-of-" on */
} mbd_part;

bool mbd_part_parse(const char *path, mbd_part *part);

/* The path of another part. NULL when memory runs out. */
const char *mbd_part_path(mbd_arena *arena, const mbd_part *part, int number);

/* Quoted names for a message: the first few, then how many more there are. */
typedef struct mbd_name_list {
    char text[640];
    size_t length; /* without the count */
    size_t shown;
    size_t count;
} mbd_name_list;

void mbd_name_list_add(mbd_name_list *list, const char *name);

/* The few tensors whose names are most like `name`, nearest first. */
mbd_name_list mbd_nearest_names(const mbd_model *model, const char *name);

#endif
