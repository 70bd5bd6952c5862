#include "print.h"

#include "decimal.h"
#include "report.h"

#include <inttypes.h>

enum { BATCH = 2048 };

/* The type that holds every value of a plain format, and that has a decimal writer. */
static mbd_format printed_as(mbd_format format) {
    if (format == MBD_F64 || format == MBD_U64)
        return format;
    return mbd_format_describe(format)->kind == MBD_KIND_FLOAT ? MBD_F32 : MBD_I64;
}

typedef union batch {
    float f32[BATCH];
    double f64[BATCH];
    int64_t i64[BATCH];
    uint64_t u64[BATCH];
} batch;

static char *write_value(char *out, mbd_format format, const batch *values, int64_t index) {
    switch (format) {
    case MBD_F32:
        return decimal_f32(out, values->f32[index]);
    case MBD_F64:
        return decimal_f64(out, values->f64[index]);
    case MBD_I64:
        return decimal_i64(out, values->i64[index]);
    default:
        return decimal_u64(out, values->u64[index]);
    }
}

bool print_rows(const void *values, mbd_result rows) {
    for (int64_t row = 0; rows.width == 0 && row < rows.count; row++)
        putchar('\n');

    const mbd_format format = printed_as(rows.format);
    const int64_t value_bytes = mbd_format_row_bytes(rows.format, 1);
    const int64_t total = rows.count * rows.width;
    int64_t column = 0;
    for (int64_t first = 0; first < total && !ferror(stdout); first += BATCH) {
        const int64_t count = total - first < BATCH ? total - first : BATCH;
        const char *stored = (const char *)values + first * value_bytes;
        batch widened;
        mbd_error error;
        if (!succeeded(mbd_cast(rows.format, stored, format, &widened, count, &error), &error))
            return false;
        char text[BATCH * DECIMAL_ROOM];
        char *end = text;
        for (int64_t i = 0; i < count; i++) {
            end = write_value(end, format, &widened, i);
            column = column + 1 < rows.width ? column + 1 : 0;
            *end++ = column ? ' ' : '\n';
        }
        fwrite(text, 1, (size_t)(end - text), stdout);
    }
    return flush_output();
}

phrase shape_text(int rank, const int64_t *shape) {
    phrase text = {0};
    if (rank == 0)
        phrase_add(&text, "scalar");
    for (int axis = 0; axis < rank; axis++)
        phrase_add(&text, "%s%" PRId64, axis ? " x " : "", shape[axis]);
    return text;
}

phrase size_text(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024; unit++)
        size /= 1024;
    phrase text = {0};
    phrase_add(&text, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return text;
}
