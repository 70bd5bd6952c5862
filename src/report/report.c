#include <errno.h>
#include <locale.h>
#include <sys/stat.h>

#include "base/options.h"
#include "platform/output.h"
#include "report/forms.h"

static mbd_status write_form(const mbd_analysis *analysis, const mbd_report_options *options,
                             mbd_outlook *outlook, FILE *out, mbd_error *error) {
    MBD_TRY(mbd_outlook_make(analysis, options, outlook, error));
    mbd_caveats caveats;
    mbd_find_caveats(analysis, options->cut_short, &caveats);
    if (options->format == MBD_REPORT_HTML)
        MBD_TRY(mbd_write_html(analysis, &caveats, outlook, out, error));
    else if (options->format == MBD_REPORT_JSON)
        mbd_write_json(analysis, &caveats, outlook, out);
    else
        MBD_TRY(mbd_write_text(analysis, &caveats, outlook, out, error));
    return MBD_OK;
}

typedef struct request {
    const mbd_analysis *analysis;
    mbd_report_options options;
} request;

static mbd_status read_request(const mbd_analysis *analysis, const mbd_report_options *given,
                               request *asked, mbd_error *error) {
    MBD_REQUIRE(analysis, error);
    *asked = (request){analysis, MBD_REPORT_OPTIONS_INIT};
    MBD_READ_OPTIONS(asked->options, given, error);
    if ((unsigned)asked->options.format >= MBD_REPORT_END)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there is no report format %d",
                        asked->options.format);
    return MBD_OK;
}

static mbd_status print(FILE *out, void *context, mbd_error *error) {
    const request *asked = context;
    /* The caller's locale may write a decimal comma. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return MBD_FAIL_IO(error, errno, "cannot use the C locale");
    const locale_t before = uselocale(plain);
    mbd_outlook outlook;
    flockfile(out);
    const mbd_status status = write_form(asked->analysis, &asked->options, &outlook, out, error);
    funlockfile(out);
    mbd_placement_free(&outlook.placement);
    uselocale(before);
    freelocale(plain);
    return status;
}

mbd_status mbd_report_write(const mbd_analysis *analysis, const mbd_report_options *given,
                            FILE *out, mbd_error *error) {
    request asked;
    MBD_TRY(read_request(analysis, given, &asked, error));
    MBD_REQUIRE(out, error);
    MBD_TRY(print(out, &asked, error));
    if (fflush(out) != 0 || ferror(out))
        return MBD_FAIL_IO(error, errno, "cannot write the report");
    return MBD_OK;
}

/* End with mbd_output_close, whatever happens. */
static mbd_status open_output(const char *path, mbd_output *output, mbd_error *error) {
    *output = MBD_NO_OUTPUT;
    MBD_REQUIRE(path, error);
    struct stat old;
    bool may_replace = stat(path, &old) != 0 || !S_ISREG(old.st_mode) || !old.st_size;
    if (!may_replace)
        MBD_TRY(mbd_file_starts_with(path, MBD_HTML_OPENING, strlen(MBD_HTML_OPENING), &may_replace,
                                     error));
    if (!may_replace)
        return MBD_FAIL_IO(error, 0,
                           "%s exists and is not a membound report: choose another name, or "
                           "remove it",
                           path);
    return mbd_output_open_private(path, output, error);
}

mbd_status mbd_report_check_path(const char *path, mbd_error *error) {
    mbd_output output;
    const mbd_status status = open_output(path, &output, error);
    mbd_output_close(&output);
    return status;
}

mbd_status mbd_report_save(const mbd_analysis *analysis, const mbd_report_options *given,
                           const char *path, mbd_error *error) {
    request asked;
    MBD_TRY(read_request(analysis, given, &asked, error));
    asked.options.format = MBD_REPORT_HTML;
    mbd_output output;
    mbd_status status = open_output(path, &output, error);
    if (status == MBD_OK)
        status = mbd_output_print(&output, print, &asked, error);
    mbd_output_close(&output);
    return status;
}
