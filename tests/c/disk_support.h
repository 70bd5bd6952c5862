/* A table in a file, whose every value says where it is. */
#ifndef TESTS_DISK_SUPPORT_H
#define TESTS_DISK_SUPPORT_H

#include "file_support.h"

#define NUMBERED "numbered.npy"
enum { NUMBERED_ROWS = 20000, NUMBERED_WIDTH = 43 };

/* Value c of row r is r * NUMBERED_WIDTH + c. */
void write_numbered(void);

mbd_table *open_capped(const char *path, int64_t memory);
mbd_disk_stats stats_of(const mbd_table *table);

/* These use no shared state, so any thread may call them. The ids are skewed, and often repeat. */
void draw_numbered_ids(unsigned *seed, int64_t *ids, int64_t count);
bool are_numbered_rows(const float *rows, const int64_t *ids, int64_t count);

/* Gathers fresh ids. Wrong rows give MBD_ERROR_CONTENT. */
mbd_status gather_numbered(const mbd_table *table, unsigned *seed, int64_t count, mbd_error *error);

/* Runs `check` with reads through io_uring, if this machine has it, and then on threads. */
void for_each_read_method(void (*check)(void));
#define DISK_TEST(name)                    \
    static void name##_once(void);         \
    TEST(name) {                           \
        write_numbered();                  \
        for_each_read_method(name##_once); \
    }                                      \
    static void name##_once(void)

#endif
