/* Builds and runs the user's benchmark in a temporary folder. A candidate's header reaches the
 * compiler through CPATH, so none of the user's files is touched. */
#include "paths.h"
#include "progress.h"
#include "tune.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static sigset_t child_signal(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    return set;
}

workshop_path workshop_file(const tuning *tune, const char *bench, const char *name) {
    workshop_path path;
    snprintf(path.text, sizeof path.text, "%s/%.15s/%.100s", tune->folder, bench, name);
    return path;
}

static bool set_variable(const char *name, const char *value) {
    return setenv(name, value, 1) == 0 || FAIL("out of memory");
}

/* Adds a folder to a search path, in front or behind. */
static bool extend_search(const char *variable, const char *folder, bool in_front) {
    const char *old = getenv(variable);
    char *list = NULL;
    if (old && *old &&
        asprintf(&list, "%s:%s", in_front ? folder : old, in_front ? old : folder) < 0)
        return FAIL("out of memory");
    const bool set = set_variable(variable, list ? list : folder);
    free(list);
    return set;
}

/* Lets the build find the headers and the library that came with this command, whether that is
 * installed or in its build folder. */
static bool offer_own_files(void) {
    static const struct {
        const char *folder, *file, *variable;
    } places[] = {{"../include", "membound/accessors.h", "CPATH"},
                  {"../../include", "membound/accessors.h", "CPATH"},
                  {".", "libmembound.so", "LIBRARY_PATH"},
                  {".", "libmembound.so", "LD_LIBRARY_PATH"},
                  {MEMBOUND_BIN_TO_LIB, "libmembound.so", "LIBRARY_PATH"},
                  {MEMBOUND_BIN_TO_LIB, "libmembound.so", "LD_LIBRARY_PATH"}};
    char home[PATH_MAX], folder[PATH_MAX + 64], file[PATH_MAX + 96];
    if (!find_own_folder(home) || strcmp(home, "/usr/bin") == 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        snprintf(folder, sizeof folder, "%s/%s", home, places[i].folder);
        snprintf(file, sizeof file, "%s/%s", folder, places[i].file);
        if (access(file, R_OK) == 0 && !extend_search(places[i].variable, folder, false))
            return false;
    }
    return true;
}

static bool make_folder(const char *path) {
    return mkdir(path, 0700) == 0 || errno == EEXIST;
}

bool workshop_open(tuning *tune) {
    signals_hold();
    const sigset_t children = child_signal();
    signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &children, NULL);
    const char *temporary = getenv("TMPDIR");
    temporary = temporary && *temporary == '/' && !strchr(temporary, ':') ? temporary : "/tmp";
    snprintf(tune->folder, sizeof tune->folder, "%s/membound-tune-XXXXXX", temporary);
    if (!mkdtemp(tune->folder)) {
        tune->folder[0] = '\0';
        return FAIL("cannot make a folder in %s: %s", temporary, strerror(errno));
    }
    const workshop_path headers = workshop_file(tune, "include", "");
    if (!make_folder(headers.text) ||
        !make_folder(workshop_file(tune, "include", "membound-tune").text))
        return FAIL("cannot write in %s: %s", tune->folder, strerror(errno));
    return extend_search("CPATH", headers.text, true) && offer_own_files() &&
           set_variable("MEMBOUND_TRACE", workshop_file(tune, ".", "trace").text);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    (void)remove(path);
    return 0;
}

void workshop_close(tuning *tune) {
    if (tune->folder[0])
        nftw(tune->folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    signals_release();
}

bool workshop_interrupted(void) {
    const mbd_progress progress = progress_callback();
    return !progress.report(progress.context, 0, 0);
}

/* The child leads a process group, so that a limit ends all that it started. */
static int start(char *const *words, const char *log, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC,
                                     0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGXFSZ);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    const int fault = posix_spawnp(child, words[0], &files, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return fault;
}

/* The first line of a log that speaks of an error, or else its last. */
static void quote_log(const char *log, phrase *failure) {
    FILE *in = fopen(log, "r");
    char line[400], chosen[400] = "";
    while (in && !strstr(chosen, "error") && !strstr(chosen, "undefined") &&
           fgets(line, sizeof line, in))
        if (*line != '\n')
            mbd_printable(chosen, sizeof chosen, line, strcspn(line, "\r\n"));
    if (in)
        fclose(in);
    phrase_add(failure, "%s%s", *chosen ? ": " : "", chosen);
}

static bool execute(const char *what, char *const *words, const char *log, double limit,
                    double *seconds, phrase *failure) {
    const double began = clock_seconds();
    pid_t child = 0;
    const int fault = start(words, log, &child);
    if (fault) {
        phrase_add(failure, "%s could not start: %s", what, strerror(fault));
        return false;
    }
    const sigset_t children = child_signal();
    int status = 0;
    bool late = false;
    while (waitpid(child, &status, WNOHANG) == 0) {
        late = limit > 0 && clock_seconds() - began > limit;
        if (late || workshop_interrupted())
            kill(-child, SIGKILL);
        sigtimedwait(&children, NULL, &(struct timespec){.tv_nsec = 100000000});
    }
    *seconds = clock_seconds() - began;
    if (status == 0)
        return true;
    if (late)
        phrase_add(failure, "%s took over %.3g s", what, limit);
    else if (WIFSIGNALED(status))
        phrase_add(failure, "%s ended with a signal (%s)", what, strsignal(WTERMSIG(status)));
    else
        phrase_add(failure, "%s exited with status %d", what, WEXITSTATUS(status));
    quote_log(log, failure);
    return false;
}

/* A copy of `word` with `program` in place of each {}, or NULL. */
static char *fill_in(const char *word, const char *program) {
    char *filled = malloc(strlen(word) / 2 * strlen(program) + strlen(word) + 1);
    for (char *end = filled; end;) {
        if (strncmp(word, "{}", 2) == 0) {
            end = stpcpy(end, program);
            word += 2;
        } else if ((*end++ = *word++) == '\0') {
            break;
        }
    }
    return filled;
}

static bool write_file(const char *path, const char *text) {
    FILE *out = fopen(path, "w");
    const bool written = out && fputs(text, out) >= 0;
    return out && fclose(out) == 0 && written;
}

/* A header that the user generated earlier comes first in the compiler's search, and hands over to
 * the one under membound-tune. */
static bool place_header(const tuning *tune, const char *header) {
    phrase name = {0}, handover_name = {0}, handover = {0};
    phrase_add(&name, "%s.h", tune->task->options.name);
    phrase_add(&handover_name, "membound-tune/%s", name.text);
    phrase_add(&handover, "#pragma once\n#include \"../%s\"\n", name.text);
    return write_file(workshop_file(tune, "include", name.text).text, header) &&
           write_file(workshop_file(tune, "include", handover_name.text).text, handover.text);
}

bool workshop_build(const tuning *tune, const char *bench, const char *header, const char *library,
                    phrase *failure) {
    char *const *given = tune->task->work->given[OPTION_COMMAND].words;
    workshop_path program = workshop_file(tune, bench, "benchmark");
    size_t count = 0;
    bool names_program = false;
    for (; given[count]; count++)
        names_program |= strstr(given[count], "{}") != NULL;
    char **words = calloc(count + 4, sizeof *words);
    bool built =
        words && make_folder(workshop_file(tune, bench, "").text) && place_header(tune, header);
    for (size_t i = 0; built && i < count; i++) {
        words[i] = fill_in(given[i], program.text);
        built = words[i] != NULL;
    }
    if (built) {
        char **end = words + count;
        if (!names_program) {
            *end++ = "-o";
            *end++ = program.text;
        }
        *end = (char *)library;
        double seconds = 0;
        built = execute("the build", words, workshop_file(tune, bench, "log").text, 0, &seconds,
                        failure);
    } else {
        phrase_add(failure, "cannot prepare the build in %s: %s", tune->folder, strerror(errno));
    }
    for (size_t i = 0; words && i < count; i++)
        free(words[i]);
    free(words);
    return built;
}

/* The number after the last `label` in a log. */
static bool read_metric(const char *log, const char *label, double *score, phrase *failure) {
    FILE *in = fopen(log, "r");
    char *line = NULL;
    size_t room = 0;
    *score = 0;
    while (in && getline(&line, &room, in) > 0)
        for (const char *at = line; (at = strstr(at, label)); at++) {
            const char *number = at + strlen(label);
            *score = strtod(number + strspn(number, " \t:="), NULL);
        }
    free(line);
    if (in)
        fclose(in);
    if (!isfinite(*score) || *score <= 0)
        phrase_add(failure, "the run printed no positive number after '%s'", label);
    return !*failure->text;
}

bool workshop_run(const tuning *tune, const char *bench, double *seconds, double *score,
                  phrase *failure) {
    const option_value *given = tune->task->work->given;
    workshop_path program = workshop_file(tune, bench, "benchmark");
    const workshop_path log = workshop_file(tune, bench, "log");
    char *line = given[OPTION_RUN].text ? fill_in(given[OPTION_RUN].text, "\"$0\"") : NULL;
    if (given[OPTION_RUN].text && !line) {
        phrase_add(failure, "out of memory");
        return false;
    }
    char *const words[] = {"sh", "-c", line, program.text, NULL};
    const bool ran =
        execute("the run", line ? words : words + 3, log.text, tune->time_limit, seconds, failure);
    free(line);
    *score = *seconds;
    return ran && (!given[OPTION_METRIC].text ||
                   read_metric(log.text, given[OPTION_METRIC].text, score, failure));
}
