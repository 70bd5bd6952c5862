/* libFuzzer's entry points. One program holds every target: fuzz --target=NAME [OPTIONS] FOLDER */
#include "fuzz.h"

#include <membound/runtime.h>

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/arith.h"

static const struct target {
    const char *name;
    fuzz_target *run;
    fuzz_mutator *mutate; /* NULL where any change is as good as another */
} targets[] = {
    {"safetensors", fuzz_safetensors, mutate_safetensors},
    {"gguf", fuzz_gguf, mutate_gguf},
    {"npy", fuzz_npy, mutate_npy},
    {"ids", fuzz_ids, NULL},
    {"layout", fuzz_layout, NULL},
    {"trace", fuzz_trace, mutate_trace},
    {"perf", fuzz_perf, mutate_perf},
    {"spe", fuzz_spe, NULL},
    {"dpu-assembly", fuzz_dpu_assembly, NULL},
    {"dpu-elf", fuzz_dpu_elf, NULL},
    {"folder", fuzz_folder, mutate_folder},
    {"engram", fuzz_engram, mutate_folder},
    {"process", fuzz_process, NULL},
};

static const struct target *chosen;
static char folder[256];
static bool folder_is_used;

mbd_error failure;

void fuzz_fail(const char *file, int line, const char *claim, const char *detail) {
    (void)dprintf(STDOUT_FILENO, "%s:%d: failed: %s\n%s\n", file, line, claim, detail);
    abort();
}

/* libFuzzer reads this section beside the compiler's counters. It is all the guidance that there is
 * when gcc has built the library. */
__attribute__((section("__libfuzzer_extra_counters"), used)) static uint8_t messages_seen[4096];

void note_message(const char *message) {
    uint64_t sum = DIGEST_START;
    bool quoted = false;
    for (const char *at = message; *at; at++) {
        if (strncmp(at, folder, strlen(folder)) == 0)
            at += strlen(folder) - 1;
        else if (*at == '\'' || *at == '"')
            quoted = !quoted;
        else if (!quoted && at > message && at[-1] == ' ' && islower((unsigned char)*at))
            sum = digest(sum, at, 1);
    }
    messages_seen[sum % sizeof messages_seen] = 1;
}

bool accepted(mbd_status status) {
    if (status == MBD_OK)
        return true;
    const size_t length = strlen(failure.message);
    if (failure.status != status || !length ||
        mbd_printable(NULL, 0, failure.message, length) != length)
        fuzz_fail(__FILE__, __LINE__, "a failure has its status and a printable message",
                  failure.message);
#ifndef __clang__
    note_message(failure.message);
#endif
    failure.status = MBD_OK;
    return false;
}

scratch_path scratch(const char *name) {
    scratch_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    folder_is_used = true;
    return path;
}

scratch_path scratch_file(const char *name, const void *data, size_t size) {
    const scratch_path path = scratch(name);
    const int file = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    CHECK(file >= 0 && write(file, data, size) == (ssize_t)size && close(file) == 0);
    return path;
}

static void empty_folder(void) {
    static DIR *listing;
    if (!folder_is_used)
        return;
    if (!listing)
        listing = opendir(folder);
    CHECK(listing);
    rewinddir(listing);
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_type != DT_DIR)
            (void)unlinkat(dirfd(listing), entry->d_name, 0);
    folder_is_used = false;
}

static void remove_folder(void) {
    (void)rmdir(folder);
}

char *text_copy(const uint8_t *data, size_t size) {
    char *text = strndup(size ? (const char *)data : "", size);
    CHECK(text);
    return text;
}

__attribute__((no_sanitize("address", "undefined"))) uint64_t digest(uint64_t sum, const void *data,
                                                                     size_t size) {
    CHECK(!size || !__asan_region_is_poisoned((void *)data, size));
    const uint8_t *at = data;
    for (; size >= sizeof sum; size -= sizeof sum, at += sizeof sum)
        sum = (sum ^ sum >> 29 ^ mbd_load_u64(at)) * 0x9e3779b97f4a7c15U;
    while (size--)
        sum = (sum ^ sum >> 29 ^ *at++) * 0x9e3779b97f4a7c15U;
    return sum;
}

uint64_t digest_text(uint64_t sum, const char *text) {
    return digest(sum, text, strlen(text) + 1);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_mmap(void *start, size_t size, int protection, int flags, int file, off_t offset);
void *__wrap_mmap(void *start, size_t size, int protection, int flags, int file, off_t offset);
int __real_munmap(void *start, size_t size);
int __wrap_munmap(void *start, size_t size);

static size_t rest_of_page(size_t size) {
    return -size % (size_t)getpagesize();
}

/* A read past the end of a mapped file would otherwise find zeros, and go unnoticed. */
void *__wrap_mmap(void *start, size_t size, int protection, int flags, int file, off_t offset) {
    char *data = __real_mmap(start, size, protection, flags, file, offset);
    if (data != MAP_FAILED && file >= 0)
        __asan_poison_memory_region(data + size, rest_of_page(size));
    return data;
}

int __wrap_munmap(void *start, size_t size) {
    __asan_unpoison_memory_region((char *)start + size, rest_of_page(size));
    return __real_munmap(start, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* libFuzzer passes over options that begin with two dashes. */
int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    static const char option[] = "--target=";
    for (int i = 1; i < *count; i++)
        for (size_t t = 0; t < MBD_COUNT(targets); t++)
            if (strncmp((*arguments)[i], option, strlen(option)) == 0 &&
                strcmp((*arguments)[i] + strlen(option), targets[t].name) == 0)
                chosen = &targets[t];
    if (!chosen) {
        (void)fputs("Give --target=NAME, with one of:", stderr);
        for (size_t t = 0; t < MBD_COUNT(targets); t++)
            (void)fprintf(stderr, " %s", targets[t].name);
        (void)fputc('\n', stderr);
        exit(2);
    }
    const char *parent = getenv("TMPDIR");
    (void)snprintf(folder, sizeof folder, "%s/fuzz-XXXXXX", parent ? parent : "/tmp");
    CHECK(mkdtemp(folder) && atexit(remove_folder) == 0);
    (void)prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* clearing a huge page outlasts most inputs */
    MUST(mbd_set_threads(1, &failure));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    chosen->run(data, size);
    empty_folder();
    note_message(""); /* libFuzzer gives up if no input has any coverage */
    return 0;
}

size_t roll(mutant *input, size_t sides) {
    return (size_t)rand_r(&input->dice) % sides;
}

size_t mutate_part(mutant *input, size_t at, size_t count) {
    const size_t after = input->size - at - count;
    const size_t room = input->room - at - after;
    if (!room)
        return 0;
    uint8_t *part = input->data + at;
    memmove(part + room, part + count, after);
    count = LLVMFuzzerMutate(part, count, room);
    memmove(part + count, part + room, after);
    input->size = at + count + after;
    return count;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is changed through `input`
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    mutant input = {data, size < room ? size : room, room, seed};
    if (chosen->mutate && roll(&input, 8))
        chosen->mutate(&input);
    else
        (void)mutate_part(&input, 0, input.size);
    return input.size;
}
