/* Names are a help and not a need: whatever cannot be read or allocated here is left unnamed. */
#include "profile/binary.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/list.h"
#include "base/search.h"
#include "profile/lines.h"

#ifdef MBD_HAVE_NAMES
#include <elfutils/libdwfl.h>
#endif

enum { MOST_OPEN = 64 };

/* Sorted by their starts. */
typedef struct symbols {
    mbd_symbol *all;
    size_t count;
} symbols;

struct mbd_binary {
    mbd_binaries *owner;
    uint64_t identity;
    bool has_symbols;
    symbols functions;
    symbols variables;

    /* These are given up when too many files are open, as in a build or a script. */
    FILE *file;
    struct Dwfl *session;
    struct Dwfl_Module *module;
    mbd_lines *lines;
    char path[];
};

static uint64_t identity_of(const struct stat *file) {
    const uint64_t changed = (uint64_t)file->st_mtim.tv_sec << 30 | (uint64_t)file->st_mtim.tv_nsec;
    return mbd_mix_key(mbd_mix_key(file->st_dev, file->st_ino), changed);
}

static void put_down(mbd_binary *binary) {
    if (!binary->file)
        return;
#ifdef MBD_HAVE_NAMES
    mbd_lines_close(binary->lines);
    dwfl_end(binary->session);
#endif
    (void)fclose(binary->file);
    binary->file = NULL;
    binary->session = NULL;
    binary->module = NULL;
    binary->lines = NULL;
    binary->owner->open--;
}

static bool pick_up(mbd_binary *binary, const char *path) {
    if (binary->file)
        return true;
    mbd_binaries *all = binary->owner;
    mbd_binary *other = NULL;
    if (all->open >= MOST_OPEN)
        for (size_t at = 0; (other = mbd_dictionary_next(&all->by_identity, &at));)
            put_down(other);
    struct stat file;
    if (stat(path, &file) != 0 || identity_of(&file) != binary->identity)
        return false;
    binary->file = fopen(path, "rbe");
    all->open += binary->file != NULL;
    return binary->file;
}

mbd_binary *mbd_binary_find(mbd_binaries *all, const char *path) {
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return NULL;
    const size_t path_bytes = strlen(path) + 1;
    mbd_binary *binary = mbd_dictionary_add(&all->by_identity, identity_of(&file),
                                            sizeof *binary + path_bytes, NULL);
    if (binary && !binary->owner) {
        binary->owner = all;
        binary->identity = identity_of(&file);
        memcpy(binary->path, path, path_bytes);
    }
    return binary && pick_up(binary, path) ? binary : NULL;
}

static void free_symbols(symbols *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->all[i].name);
    free(list->all);
}

void mbd_binaries_clear(mbd_binaries *all) {
    mbd_binary *binary = NULL;
    for (size_t at = 0; (binary = mbd_dictionary_next(&all->by_identity, &at));) {
        put_down(binary);
        free_symbols(&binary->functions);
        free_symbols(&binary->variables);
    }
    mbd_dictionary_clear(&all->by_identity);
}

size_t mbd_binary_read(mbd_binary *binary, uint64_t offset, void *bytes, size_t size) {
    return pick_up(binary, binary->path)
               ? (size_t)mbd_max(pread(fileno(binary->file), bytes, size, (off_t)offset), 0)
               : 0;
}

static const mbd_symbol *symbol_at(const symbols *list, uint64_t address) {
    size_t i = 0;
    MBD_SEARCH(i, list->count, list->all[i].start <= address);
    return i && address < list->all[i - 1].end ? &list->all[i - 1] : NULL;
}

#ifdef MBD_HAVE_NAMES

static Dwfl_Module *module_of(mbd_binary *binary) {
    /* Debugging files are looked for on this machine alone, never on a server. */
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = dwfl_build_id_find_debuginfo};
    if (!pick_up(binary, binary->path) || binary->session)
        return binary->module;
    binary->session = dwfl_begin(&callbacks);
    const int copy = binary->session ? fcntl(fileno(binary->file), F_DUPFD_CLOEXEC, 0) : -1;
    if (copy < 0)
        return NULL;
    binary->module = dwfl_report_elf(binary->session, "", binary->path, copy, 0, true);
    if (!binary->module)
        close(copy);
    (void)dwfl_report_end(binary->session, NULL, NULL);
    return binary->module;
}

static bool is_same_build(Dwfl_Module *module, const mbd_map_event *mapping) {
    const unsigned char *id = NULL;
    GElf_Addr unused = 0;
    const int length = dwfl_module_build_id(module, &id, &unused);
    /* perf pads a short id with zeros. */
    return !mapping->build_id_bytes ||
           (length > 0 &&
            memcmp(id, mapping->build_id, (size_t)mbd_min(length, mapping->build_id_bytes)) == 0);
}

bool mbd_binary_locate(mbd_binary *binary, const mbd_map_event *mapping, mbd_image *image) {
    Dwfl_Module *module = module_of(binary);
    GElf_Addr unused = 0;
    Elf *elf = module ? dwfl_module_getelf(module, &unused) : NULL;
    if (!elf || !is_same_build(module, mapping))
        return false;
    *image = (mbd_image){.start = UINT64_MAX};
    bool found = false;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD)
            continue;
        if (segment.p_flags & PF_X && segment.p_offset < mapping->offset + mapping->length &&
            mapping->offset < segment.p_offset + segment.p_filesz) {
            image->bias = mapping->start - mapping->offset + segment.p_offset - segment.p_vaddr;
            found = true;
        }
        image->start = segment.p_vaddr < image->start ? segment.p_vaddr : image->start;
        image->zeros = segment.p_vaddr + segment.p_filesz;
        image->end = segment.p_vaddr + segment.p_memsz;
        image->writable_bytes += segment.p_flags & PF_W ? segment.p_memsz : 0;
    }
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    image->start = (image->start + image->bias) & -page;
    image->zeros = (image->zeros + image->bias) & -page;
    image->end = (image->end + image->bias + page - 1) & -page;
    return found && image->start <= mapping->start && mapping->start < image->end;
}

/* Of the names of one address the last is used, so the plainest comes last. */
static int compare_symbols(const void *left, const void *right) {
    const mbd_symbol *a = left;
    const mbd_symbol *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    const int underscores = (int)strspn(b->name, "_") - (int)strspn(a->name, "_");
    return underscores ? underscores : strcmp(b->name, a->name);
}

static void collect(Dwfl_Module *module, bool functions, symbols *list) {
    const int count = dwfl_module_getsymtab(module);
    *list = (symbols){.all = count > 0 ? calloc((size_t)count, sizeof *list->all) : NULL};
    for (int i = 0; list->all && i < count; i++) {
        GElf_Sym symbol;
        GElf_Addr address = 0;
        GElf_Word section = 0;
        const char *name =
            dwfl_module_getsym_info(module, i, &symbol, &address, &section, NULL, NULL);
        if (!name || !symbol.st_size || address + symbol.st_size < address ||
            section == SHN_UNDEF || section == SHN_ABS ||
            GELF_ST_TYPE(symbol.st_info) != (functions ? STT_FUNC : STT_OBJECT))
            continue;
        char *copy = strndup(name, strcspn(name, "@"));
        if (copy)
            list->all[list->count++] = (mbd_symbol){address, address + symbol.st_size, copy};
    }
    if (list->all)
        qsort(list->all, list->count, sizeof *list->all, compare_symbols);
}

/* libdw's own search is linear, which is too slow for a library of half a million symbols. */
static void read_symbols(mbd_binary *binary) {
    Dwfl_Module *module = binary->has_symbols ? NULL : module_of(binary);
    binary->has_symbols = true;
    if (module) {
        collect(module, true, &binary->functions);
        collect(module, false, &binary->variables);
    }
}

static bool find_line(mbd_binary *binary, uint64_t address, int outward, mbd_place *place) {
    Dwfl_Module *module = module_of(binary);
    if (module && !binary->lines)
        binary->lines = mbd_lines_open(module);
    return binary->lines && mbd_lines_find(binary->lines, address, outward, place);
}

#else

bool mbd_binary_locate(mbd_binary *binary, const mbd_map_event *mapping, mbd_image *image) {
    (void)binary, (void)mapping, (void)image;
    return false;
}

static void read_symbols(mbd_binary *binary) {
    (void)binary;
}

static bool find_line(mbd_binary *binary, uint64_t address, int outward, mbd_place *place) {
    (void)binary, (void)address, (void)outward, (void)place;
    return false;
}

#endif

bool mbd_binary_place(mbd_binary *binary, uint64_t address, int outward, mbd_place *place) {
    read_symbols(binary);
    const mbd_symbol *function = symbol_at(&binary->functions, address);
    if (function)
        place->function = function->name;
    return find_line(binary, address, outward, place);
}

const mbd_symbol *mbd_binary_variable(mbd_binary *binary, uint64_t address) {
    read_symbols(binary);
    return symbol_at(&binary->variables, address);
}

const mbd_symbol *mbd_binary_variable_at(mbd_binary *binary, size_t index) {
    read_symbols(binary);
    return index < binary->variables.count ? &binary->variables.all[index] : NULL;
}

static char *(*demangle)(const char *name, char *buffer, size_t *size, int *status);

static void find_demangler(void) {
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
    const void *function = library ? dlsym(library, "__cxa_demangle") : NULL;
    memcpy((void *)&demangle, (const void *)&function, sizeof demangle);
}

void mbd_symbol_name(const char *symbol, char *name, size_t capacity) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char *readable = NULL;
    if (strncmp(symbol, "_Z", 2) == 0 && pthread_once(&once, find_demangler) == 0 && demangle)
        readable = demangle(symbol, NULL, NULL, NULL);
    (void)snprintf(name, capacity, "%s", readable ? readable : symbol);
    free(readable);
}
