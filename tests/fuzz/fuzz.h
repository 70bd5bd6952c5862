/* What the fuzz targets share. docs/testing.md says how to run them. */
#ifndef FUZZ_H
#define FUZZ_H

#include <membound/status.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each takes one input, and aborts if the library gets it wrong. */
typedef void fuzz_target(const uint8_t *data, size_t size);

fuzz_target fuzz_safetensors, fuzz_gguf, fuzz_npy, fuzz_folder, fuzz_ids, fuzz_layout, fuzz_trace,
    fuzz_perf, fuzz_spe, fuzz_dpu_assembly, fuzz_dpu_elf, fuzz_engram, fuzz_process;

/* An input that is being changed in place. */
typedef struct mutant {
    uint8_t *data;
    size_t size, room;
    unsigned dice;
} mutant;

/* Each changes an input, and then mends the lengths and checksums that would stop its parser. */
typedef void fuzz_mutator(mutant *input);

fuzz_mutator mutate_safetensors, mutate_gguf, mutate_npy, mutate_folder, mutate_trace, mutate_perf;

/* One of libFuzzer's own changes, to `count` bytes from `at`. Returns how many they have become. */
size_t mutate_part(mutant *input, size_t at, size_t count);

/* A number below `sides`. */
size_t roll(mutant *input, size_t sides);

_Noreturn void fuzz_fail(const char *file, int line, const char *claim, const char *detail);

#define CHECK(claim) ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim, ""))

/* For the calls that these two are given. */
extern mbd_error failure;

/* A call that must succeed. */
#define MUST(call) \
    ((call) == MBD_OK ? (void)0 : fuzz_fail(__FILE__, __LINE__, #call, failure.message))

/* Whether a call succeeded. If not, it must have said why, in one printable line. */
bool accepted(mbd_status status);

/* Counts a new kind of message as new coverage. Its numbers and what it quotes do not count. */
void note_message(const char *message);

/* A path in this process's own folder, which is emptied after each input. */
typedef struct scratch_path {
    char text[512];
} scratch_path;

scratch_path scratch(const char *name);
scratch_path scratch_file(const char *name, const void *data, size_t size);

/* With a zero after it, and no room for a read past that. The caller frees it. */
char *text_copy(const uint8_t *data, size_t size);

#define DIGEST_START UINT64_C(0xcbf29ce484222325)

uint64_t digest(uint64_t sum, const void *data, size_t size);
uint64_t digest_text(uint64_t sum, const char *text);

#endif
