/* Whose call is this? */
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unwind.h>

#include "inject.h"

enum { DEEPEST = 12 };

/* A helper, such as libc, jansson, zstd or Python, passes a failure on to its caller. */
typedef enum party { HELPER, OURS, STRANGER } party;

static const char *const our_files[] = {"libmembound", "membound", "_core.abi3", NULL};

/* These end the process when they cannot allocate, or keep what they allocate for good. */
static const char *const strangers[] = {"libgomp", "libomp", "libclang", "libLLVM", "libstdc++",
                                        "libdw",   "ld-",    "libhwloc", "libmpi",  NULL};

static bool program_is_ours;

void count_program_as_ours(void) {
    program_is_ours = true;
}

typedef struct place {
    uintptr_t address;
    const char *file; /* empty for the program */
    uintptr_t offset;
} place;

static int look_in_file(struct dl_phdr_info *file, size_t size, void *context) {
    place *wanted = context;
    (void)size;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            wanted->address - file->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            wanted->file = file->dlpi_name;
            wanted->offset = wanted->address - file->dlpi_addr;
            return 1;
        }
    }
    return 0;
}

static place locate(uintptr_t address) {
    place found = {address, "?", 0};
    (void)dl_iterate_phdr(look_in_file, &found);
    return found;
}

static bool is_among(const char *path, const char *const *prefixes) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    while (*prefixes && strncmp(name, *prefixes, strlen(*prefixes)) != 0)
        prefixes++;
    return *prefixes;
}

static party party_at(uintptr_t address) {
    const char *file = locate(address).file;
    if (*file ? is_among(file, our_files) : program_is_ours)
        return OURS;
    return is_among(file, strangers) ? STRANGER : HELPER;
}

static _Unwind_Reason_Code pass_helpers(struct _Unwind_Context *frame, void *site) {
    const uintptr_t address = _Unwind_GetIP(frame);
    const party owner = party_at(address);
    if (owner == OURS)
        memcpy(site, &address, sizeof address);
    return owner == HELPER ? _URC_NO_REASON : _URC_END_OF_STACK;
}

const void *our_site(const void *caller) {
    static _Thread_local __attribute__((tls_model("initial-exec"))) bool unwinding;
    if (!inject_is_on() || unwinding)
        return NULL;
    const party owner = party_at((uintptr_t)caller);
    if (owner != HELPER)
        return owner == OURS ? caller : NULL;
    const void *site = NULL;
    unwinding = true;
    (void)_Unwind_Backtrace(pass_helpers, (void *)&site);
    unwinding = false;
    return site;
}

/* One byte back from a return address lies in the call. */
static int describe(char *text, size_t capacity, uintptr_t address) {
    const place found = locate(address);
    return snprintf(text, capacity, "%s+%#zx\t", found.file, (size_t)found.offset - 1);
}

void describe_site(char *text, size_t capacity, const void *site) {
    (void)describe(text, capacity, (uintptr_t)site);
}

typedef struct stack_text {
    char *next, *end;
    int frames;
    uintptr_t helpers; /* a digest of the way from our code to the call */
} stack_text;

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *context) {
    stack_text *text = context;
    const uintptr_t address = _Unwind_GetIP(frame);
    if (party_at(address) != OURS) {
        text->helpers = text->frames ? text->helpers : text->helpers * 31 + locate(address).offset;
        return _URC_NO_REASON;
    }
    const int length = describe(text->next, (size_t)(text->end - text->next), address);
    if (length >= text->end - text->next)
        return _URC_END_OF_STACK;
    text->next += length;
    return ++text->frames < DEEPEST ? _URC_NO_REASON : _URC_END_OF_STACK;
}

void describe_stack(char *text, size_t capacity) {
    enum { DIGEST_BYTES = 20 };
    stack_text stack = {.next = text, .end = text + capacity - DIGEST_BYTES};
    *text = '\0';
    (void)_Unwind_Backtrace(add_frame, &stack);
    (void)snprintf(stack.next, DIGEST_BYTES, "%zx", (size_t)stack.helpers);
}
