/* The command layout gen. */
#include "io/text_file.h"
#include "layout_job.h"
#include "paths.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* One mistyped name must not replace the user's own source. */
static bool check_replaceable(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return true;
    char line[1024] = "";
    FILE *old = fopen(path, "r");
    const int fault = old && fgets(line, sizeof line, old) ? 0 : errno;
    if (old)
        fclose(old);
    if (fault)
        return FAIL("cannot read %s, to see who wrote it: %s", path, strerror(fault));
    return strstr(line, MBD_GENERATED_MARK) ||
           FAIL("%s was not written by membound: remove it, or choose another name", path);
}

/* The path from the output's folder to the struct's header, so that the two can move together. */
static bool relative_include(const char *header, const char *output, char include[PATH_MAX]) {
    char copy[PATH_MAX], from[PATH_MAX + 1], to[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", output);
    if (!realpath(dirname(copy), from) || !realpath(header, to))
        return FAIL("cannot find the way from %s to %s: %s", output, header, strerror(errno));
    if (from[1])
        memcpy(from + strlen(from), "/", 2);
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++)
        shared = from[i] == '/' ? i + 1 : shared;
    size_t length = 0;
    for (const char *at = from + shared; shared > 1 && *at && length + 4 < PATH_MAX; at++)
        length += *at == '/' ? (size_t)snprintf(include + length, 4, "../") : 0;
    const size_t room = PATH_MAX - length;
    return (size_t)snprintf(include + length, room, "%s", shared > 1 ? to + shared : to) < room ||
           FAIL("the way from %s to %s is too long", output, header);
}

static void put_make_path(FILE *out, const char *path) {
    for (; *path; path++)
        fprintf(out, "%s%c", *path == '$' ? "$" : strchr(" #", *path) ? "\\" : "", *path);
}

static bool write_dependencies(FILE *out, const void *subject) {
    const layout_job *task = subject;
    put_make_path(out, task->work->given[OPTION_NEW_HEADER].text);
    fputc(':', out);
    for (size_t i = 0; i < task->declaration->file_count; i++) {
        fputs(" \\\n  ", out);
        put_make_path(out, task->declaration->files[i]);
    }
    fputc('\n', out);
    return true;
}

static bool generate(layout_job *task) {
    job *work = task->work;
    const char *output = work->given[OPTION_NEW_HEADER].text;
    const char *depfile = work->given[OPTION_DEPFILE].text;
    const char *header = work->given[OPTION_HEADER].text;
    if (depfile && same_destination(output, depfile))
        return FAIL("--output and --depfile both name %s", output);
    char include[PATH_MAX];
    if (!layout_plan(task, task->work->given[OPTION_LAYOUT].text) ||
        !layout_check_output(task, OPTION_NEW_HEADER) ||
        !layout_check_output(task, OPTION_DEPFILE) ||
        (output && (!check_replaceable(output) || !relative_include(header, output, include))))
        return false;
    task->options.include = output ? include : header;
    char *text = NULL;
    const bool done = succeeded(mbd_generate_header(task->declaration, task->plan->text,
                                                    &task->options, &text, &work->error),
                                &work->error) &&
                      (!depfile || text_file_write(depfile, write_dependencies, task)) &&
                      text_deliver(output, text);
    free(text);
    return done;
}

bool run_layout_gen(job *work) {
    return layout_run(work, generate);
}
