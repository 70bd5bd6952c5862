#include "data.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "table/table.h"

uint64_t random_word(void) {
    static uint64_t state;
    uint64_t bits = state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    return bits ^ bits >> 32;
}

void fill_floats(float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const uint64_t word = random_word();
        const uint64_t sum = (word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff);
        values[i] = (float)sum / 0x8000 - 3;
    }
}

void *pool_take(pool *from, int64_t bytes) {
    if (from->count < (int)MBD_COUNT(from->pages) &&
        mbd_pages_allocate(bytes, &from->pages[from->count], NULL) == MBD_OK)
        return memset(from->pages[from->count++]->data, 0, (size_t)bytes);
    from->missing = (size_t)bytes + 1;
    return NULL;
}

mbd_status pool_check(const pool *from, mbd_error *error) {
    return from->missing ? MBD_FAIL_MEMORY(error, from->missing - 1) : MBD_OK;
}

void pool_release(pool *from) {
    while (from->count > 0)
        mbd_owner_release(&from->pages[--from->count]->owner);
}

int64_t cold_bytes(const bench *run, int64_t wanted) {
    return mbd_min(mbd_max(wanted, 8 * run->machine.cache_bytes[2]), run->machine.memory_bytes / 4);
}

/* Random bytes are valid codes, and valid scales too once their exponents are held down. */
static void fill_codes(uint8_t *data, mbd_format format, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i++)
        data[i] = (uint8_t)random_word();
    const int block_bytes = mbd_formats[format].block_bytes;
    for (int64_t block = 0; !mbd_is_integer(format) && block < bytes; block += block_bytes) {
        uint8_t *scales = data + block + (format == MBD_Q6_K ? block_bytes - 4 : 0);
        scales[1] = scales[3] = 0x20;
    }
}

static mbd_status fill_pattern(uint8_t *data, mbd_format format, int64_t rows, int64_t width,
                               mbd_error *error) {
    if (!mbd_formats[format].writable || mbd_is_integer(format)) {
        fill_codes(data, format, rows * mbd_format_row_bytes(format, width));
        return MBD_OK;
    }
    pool memory = {0};
    float *values = pool_take(&memory, width * (int64_t)sizeof(float));
    for (int64_t row = 0; values && row < rows; row++) {
        fill_floats(values, width);
        (void)mbd_encode_row(format, values, width,
                             data + row * mbd_format_row_bytes(format, width));
    }
    pool_release(&memory);
    return pool_check(&memory, error);
}

mbd_status fill_rows(uint8_t *data, mbd_format format, int64_t rows, int64_t width,
                     mbd_error *error) {
    /* The rows repeat, at a prime distance that no pattern of ids shares. */
    const int64_t distinct = mbd_min(rows, width > 64 ? 1021 : 65521);
    const int64_t row_bytes = mbd_format_row_bytes(format, width);
    MBD_TRY(fill_pattern(data, format, distinct, width, error));
    for (int64_t row = distinct; row < rows; row += distinct)
        memcpy(data + row * row_bytes, data, (size_t)(mbd_min(distinct, rows - row) * row_bytes));
    return MBD_OK;
}

mbd_status make_dataset(uint8_t *memory, int64_t bytes, mbd_format format, int64_t width,
                        dataset *made, mbd_error *error) {
    const mbd_array array =
        mbd_matrix(memory, format, bytes / mbd_format_row_bytes(format, width), width);
    *made = (dataset){.bytes = memory};
    MBD_TRY(fill_rows(memory, format, array.shape[0], width, error));
    return mbd_table_wrap(&array, NULL, &made->table, error);
}

void scratch_path(char path[PATH_MAX], const char *ending) {
    const char *folder = getenv("TMPDIR");
    (void)snprintf(path, PATH_MAX, "%s/membound-bench-%d-%016" PRIx64 "%s",
                   folder && *folder ? folder : "/tmp", getpid(), (uint64_t)(bench_clock() * 1e9),
                   ending);
}

mbd_status through_file(const mbd_table *table, const char *path, mbd_table **opened,
                        mbd_error *error) {
    MBD_TRY(mbd_table_save(table, path, NULL, error));
    const mbd_status status = mbd_table_open(path, NULL, opened, error);
    (void)unlink(path);
    return status;
}

const uint8_t *table_bytes(const mbd_table *table) {
    return table->pieces[0].rows.first;
}

mbd_status check_answer(const result *measured, int64_t index, double got, double wanted,
                        double tolerance, mbd_error *error) {
    if (fabs(got - wanted) <= tolerance)
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_CONTENT,
                    "wrong answer from %s on %s (%s): value %" PRId64 " is %.9g, not %.9g",
                    measured->operation, mbd_format_name(measured->format), measured->detail, index,
                    got, wanted);
}
