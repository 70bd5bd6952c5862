#include "disk_support.h"

void write_numbered(void) {
    static float values[NUMBERED_ROWS * NUMBERED_WIDTH];
    for (size_t i = 0; i < LENGTH(values); i++)
        values[i] = (float)i;
    write_npy(NUMBERED, 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (20000, 43), }\n",
              values, sizeof values);
}

mbd_table *open_capped(const char *path, int64_t memory) {
    return must_open_table(path, OPEN_WITH(.memory = memory));
}

mbd_disk_stats stats_of(const mbd_table *table) {
    mbd_disk_stats stats;
    assert_true(mbd_table_disk_stats(table, &stats));
    return stats;
}

void draw_numbered_ids(unsigned *seed, int64_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int range = rand_r(seed) % 2 ? NUMBERED_ROWS : 300;
        ids[i] = (int64_t)(rand_r(seed) % range) * 7919 % NUMBERED_ROWS;
    }
}

bool are_numbered_rows(const float *rows, const int64_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        for (int column = 0; column < NUMBERED_WIDTH; column++)
            if (rows[i * NUMBERED_WIDTH + column] != (float)(ids[i] * NUMBERED_WIDTH + column))
                return false;
    return true;
}

mbd_status gather_numbered(const mbd_table *table, unsigned *seed, int64_t count,
                           mbd_error *error) {
    int64_t *ids = malloc((size_t)count * (sizeof(int64_t) + NUMBERED_WIDTH * sizeof(float)));
    if (!ids)
        return MBD_ERROR_MEMORY;
    float *rows = (float *)(ids + count);
    draw_numbered_ids(seed, ids, count);
    mbd_status status = mbd_gather(table, mbd_ids64(ids, count), NULL, rows, error);
    if (status == MBD_OK && !are_numbered_rows(rows, ids, count))
        status = MBD_ERROR_CONTENT;
    free(ids);
    return status;
}

void for_each_read_method(void (*check)(void)) {
    assert_int_equal(unsetenv("MEMBOUND_READS"), 0);
    mbd_machine machine;
    mbd_machine_describe(&machine);
    if (strcmp(machine.disk_reads, "io_uring") == 0)
        check();
    else
        print_message("skipped: io_uring is not available\n");
    assert_int_equal(setenv("MEMBOUND_READS", "threads", 1), 0);
    check();
    assert_int_equal(unsetenv("MEMBOUND_READS"), 0);
}
