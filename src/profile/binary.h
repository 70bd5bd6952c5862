/* The programs and libraries that samples fall in: their code, symbols and source lines. */
#ifndef MBD_PROFILE_BINARY_H
#define MBD_PROFILE_BINARY_H

#include "base/dictionary.h"
#include "profile/scribe.h"

/* Addresses here are the file's own, before it is moved to where it runs. */
typedef struct mbd_binary mbd_binary;

typedef struct mbd_symbol {
    uint64_t start;
    uint64_t end;
    char *name; /* show it with mbd_symbol_name */
} mbd_symbol;

/* All zero when empty. */
typedef struct mbd_binaries {
    mbd_dictionary by_identity;
    int open; /* how many hold a descriptor */
} mbd_binaries;

/* NULL if no regular file is there, or it cannot be read. It lasts as long as `all`. */
mbd_binary *mbd_binary_find(mbd_binaries *all, const char *path);
void mbd_binaries_clear(mbd_binaries *all);

/* Returns how many bytes it read. */
size_t mbd_binary_read(mbd_binary *binary, uint64_t offset, void *bytes, size_t size);

/* Where an ELF file lies in a process. */
typedef struct mbd_image {
    uint64_t bias; /* from the file's addresses to the process's */
    uint64_t start;
    uint64_t zeros; /* where the pages that the file does not back begin */
    uint64_t end;
    uint64_t writable_bytes;
} mbd_image;

/* From one of its mappings of code. False if it is not ELF, or is not the build that was mapped. */
bool mbd_binary_locate(mbd_binary *binary, const mbd_map_event *mapping, mbd_image *image);

/* NULL where there is none. */
const mbd_symbol *mbd_binary_variable(mbd_binary *binary, uint64_t address);
const mbd_symbol *mbd_binary_variable_at(mbd_binary *binary, size_t index);

/* Sets what is known of the place's function, file and line. They are valid until the next call.
 * `outward` and the result are as for mbd_lines_find. */
bool mbd_binary_place(mbd_binary *binary, uint64_t address, int outward, mbd_place *place);

/* Writes the name of a variable or a function as the source has it. */
void mbd_symbol_name(const char *symbol, char *name, size_t capacity);

#endif
