#include <membound/text.h>

#include "base/list.h"
#include "base/options.h"
#include "platform/output.h"

/* Where a stream's bytes go, and its first failure. */
typedef struct outlet {
    mbd_output *output; /* NULL to keep them in `text` */
    int64_t written;
    MBD_LIST(char) text;
    mbd_status status;
    mbd_error failure;
} outlet;

static mbd_status keep(outlet *to, const char *bytes, size_t count) {
    MBD_RESERVE(to->text, to->text.count + count + 1, &to->failure);
    memcpy(to->text.items + to->text.count, bytes, count);
    to->text.count += count;
    to->text.items[to->text.count] = '\0';
    return MBD_OK;
}

static ssize_t take(void *context, const char *bytes, size_t count) {
    outlet *to = context;
    if (to->status == MBD_OK)
        to->status = to->output
                         ? mbd_output_write(to->output, to->written, bytes, count, &to->failure)
                         : keep(to, bytes, count);
    to->written += (int64_t)count;
    return to->status == MBD_OK ? (ssize_t)count : 0;
}

static mbd_status print_to(outlet *to, mbd_printer *print, void *context, mbd_error *error) {
    MBD_REQUIRE(print, error);
    FILE *out = fopencookie(to, "w", (cookie_io_functions_t){.write = take});
    if (!out)
        return MBD_FAIL_MEMORY(error, sizeof *to);
    const mbd_status printed = print(out, context, error);
    (void)fclose(out);
    /* A printer that saw the stream fail does not know why. */
    if (to->status != MBD_OK && error)
        *error = to->failure;
    return to->status != MBD_OK ? to->status : printed;
}

mbd_status mbd_text_make(mbd_printer *print, void *context, char **text, size_t *length,
                         mbd_error *error) {
    MBD_REQUIRE(text, error);
    outlet to = {0};
    to.status = keep(&to, "", 0);
    const mbd_status status = print_to(&to, print, context, error);
    if (status != MBD_OK) {
        free(to.text.items);
        return status;
    }
    *text = to.text.items;
    if (length)
        *length = to.text.count;
    return MBD_OK;
}

mbd_status mbd_output_print(mbd_output *output, mbd_printer *print, void *context,
                            mbd_error *error) {
    MBD_TRY(print_to(&(outlet){.output = output}, print, context, error));
    return mbd_output_commit(output, error);
}

mbd_status mbd_text_save(mbd_printer *print, void *context, const char *path, mbd_error *error) {
    MBD_REQUIRE(path, error);
    mbd_output output;
    mbd_status status = mbd_output_open(path, &output, error);
    if (status == MBD_OK)
        status = mbd_output_print(&output, print, context, error);
    mbd_output_close(&output);
    return status;
}
