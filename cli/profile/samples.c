#include "samples.h"

#include "io/decimal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { ROW_ROOM = 6 * DECIMAL_ROOM, BATCH = 256 };

void sample_printer_start(sample_printer *printer) {
    if (!printer->started)
        fputs("time_ns,tid,ip,address,weight,level\n", stdout);
    printer->started = true;
}

static char *write_row(char *out, const mbd_sample *sample) {
    const uint64_t numbers[] = {sample->time, sample->thread, sample->code, sample->address,
                                sample->weight};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        out = decimal_u64(out, numbers[i]);
        *out++ = ',';
    }
    out = stpcpy(out, mbd_level_name(sample->level));
    *out++ = '\n';
    return out;
}

static mbd_status print_samples(void *context, const mbd_sample *samples, size_t count,
                                mbd_error *error) {
    sample_printer_start(context);
    for (size_t done = 0; done < count;) {
        char text[BATCH * ROW_ROOM];
        char *end = text;
        for (size_t row = 0; row < BATCH && done < count; row++, done++)
            if (!(samples[done].flags & MBD_SAMPLE_NEARBY))
                end = write_row(end, &samples[done]);
        if (fwrite(text, 1, (size_t)(end - text), stdout) < (size_t)(end - text)) {
            *error = (mbd_error){.status = MBD_ERROR_IO, .system_error = errno};
            snprintf(error->message, sizeof error->message, "cannot write to standard output: %s",
                     strerror(error->system_error));
            return MBD_ERROR_IO;
        }
    }
    return MBD_OK;
}

mbd_sink sample_printer_sink(sample_printer *printer) {
    return (mbd_sink){.context = printer, .samples = print_samples};
}
