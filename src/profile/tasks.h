/* Listing the threads of a process. */
#ifndef MBD_PROFILE_TASKS_H
#define MBD_PROFILE_TASKS_H

#include <dirent.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct mbd_tasks {
    DIR *folder;
} mbd_tasks;

static inline mbd_tasks mbd_tasks_of(int process) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/task", process);
    return (mbd_tasks){opendir(path)};
}

/* Call it until it returns 0, which also frees the list. */
static inline int mbd_tasks_next(mbd_tasks *tasks) {
    for (const struct dirent *entry = NULL; tasks->folder && (entry = readdir(tasks->folder));)
        if (entry->d_name[0] != '.')
            return (int)strtol(entry->d_name, NULL, 10);
    if (tasks->folder)
        (void)closedir(tasks->folder);
    tasks->folder = NULL;
    return 0;
}

enum { MBD_TASK_NAME_BYTES = 64 };

/* The name may hold newlines, besides the one that follows it. */
static inline bool mbd_task_name(int thread, char name[MBD_TASK_NAME_BYTES]) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/comm", thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const size_t length = fread(name, 1, MBD_TASK_NAME_BYTES, file);
    (void)fclose(file);
    name[length ? length - 1 : 0] = '\0';
    return length > 0;
}

#endif
