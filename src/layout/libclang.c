#include "layout/libclang.h"

#include "base/arith.h"

#include <membound/declaration.h>

#define PACKAGES "libclang-dev (Debian, Ubuntu) or clang-devel (Fedora, RHEL)"

#ifdef MBD_HAVE_LIBCLANG
#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_VERSION = 9, NEWEST_VERSION = 40, OPEN_FLAGS = RTLD_LAZY | RTLD_LOCAL };

static mbd_libclang loaded;
static mbd_error failure;

static void *open_version(int major) {
    char names[4][40];
    snprintf(names[0], sizeof names[0], "libclang-%d.so.1", major);
    snprintf(names[1], sizeof names[1], "libclang-%d.so.%d", major, major);
    snprintf(names[2], sizeof names[2], "libclang.so.%d", major);
    snprintf(names[3], sizeof names[3], "libclang.so.%d.1", major);
    void *library = NULL;
    for (size_t i = 0; !library && i < MBD_COUNT(names); i++)
        library = dlopen(names[i], OPEN_FLAGS);
    return library;
}

static mbd_status open_library(void **library, mbd_error *error) {
    const char *chosen = secure_getenv("MEMBOUND_LIBCLANG");
    if (chosen && *chosen) {
        *library = dlopen(chosen, OPEN_FLAGS);
        return *library
                   ? MBD_OK
                   : MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                              "MEMBOUND_LIBCLANG names no libclang (%s); it comes with " PACKAGES,
                              dlerror());
    }
    *library = dlopen("libclang.so", OPEN_FLAGS);
    for (int major = NEWEST_VERSION; !*library && major >= OLDEST_VERSION; major--)
        *library = open_version(major);
    return *library ? MBD_OK
                    : MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                               "reading a C header needs libclang: install " PACKAGES
                               ", or set MEMBOUND_LIBCLANG to its path");
}

static mbd_status find_function(void *library, const char *name, void *pointer, mbd_error *error) {
    void *found = dlsym(library, name);
    memcpy(pointer, &found, sizeof found);
    return found ? MBD_OK
                 : MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                            "the libclang that was found has no %s: install " PACKAGES, name);
}

static bool try_builtin_headers(const char *base, const char *folders) {
    char pattern[PATH_MAX + 64];
    snprintf(pattern, sizeof pattern, "%s/%s/include/stddef.h", base, folders);
    glob_t matches;
    if (glob(pattern, 0, NULL, &matches) != 0)
        return false;
    const char *last = matches.gl_pathv[matches.gl_pathc - 1];
    snprintf(loaded.builtin_headers, sizeof loaded.builtin_headers, "%.*s",
             (int)(strrchr(last, '/') - last), last);
    globfree(&matches);
    return true;
}

/* libclang looks for stddef.h beside itself, and distributions package the two apart. */
static void find_builtin_headers(void *library) {
    const char *number = strstr(loaded.version, "version ");
    char own_version[32];
    snprintf(own_version, sizeof own_version, "clang/%ld*",
             number ? strtol(number + strlen("version "), NULL, 10) : 0);
    char folder[PATH_MAX];
    (void)((dlinfo(library, RTLD_DI_ORIGIN, folder) == 0 &&
            try_builtin_headers(folder, own_version)) ||
           try_builtin_headers("/usr/lib*", own_version) ||
           try_builtin_headers("/usr/lib/llvm*/lib", own_version) ||
           try_builtin_headers("/usr/lib/gcc", "*/*"));
}

static mbd_status load(mbd_error *error) {
    void *library = NULL;
    MBD_TRY(open_library(&library, error));
#define FIND(name) MBD_TRY(find_function(library, "clang_" #name, &loaded.name, error));
    MBD_LIBCLANG_FUNCTIONS(FIND)
#undef FIND
    const CXString version = loaded.getClangVersion();
    const char *text = loaded.getCString(version);
    mbd_printable(loaded.version, sizeof loaded.version, text, strlen(text));
    loaded.disposeString(version);
    find_builtin_headers(library);
    return MBD_OK;
}

static void load_once(void) {
    (void)load(&failure);
}

mbd_status mbd_libclang_load(const mbd_libclang **clang, mbd_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    *clang = &loaded;
    if (failure.status != MBD_OK && error)
        *error = failure;
    return failure.status;
}

mbd_clang_text mbd_clang_take(const mbd_libclang *clang, CXString string) {
    const char *chars = clang->getCString(string);
    mbd_clang_text copy;
    snprintf(copy.chars, sizeof copy.chars, "%s", chars ? chars : "");
    clang->disposeString(string);
    return copy;
}

mbd_clang_text mbd_clang_place(const mbd_libclang *clang, CXSourceLocation location) {
    CXFile file = NULL;
    unsigned line = 0;
    unsigned column = 0;
    clang->getExpansionLocation(location, &file, &line, &column, NULL);
    mbd_clang_text place = {"the command line"};
    if (file)
        snprintf(place.chars, sizeof place.chars, "%.900s:%u:%u",
                 mbd_clang_take(clang, clang->getFileName(file)).chars, line, column);
    return place;
}

mbd_status mbd_declaration_parser(const char **version, mbd_error *error) {
    const mbd_libclang *clang = NULL;
    MBD_TRY(mbd_libclang_load(&clang, error));
    if (version)
        *version = clang->version;
    return MBD_OK;
}
#else
mbd_status mbd_declaration_parser(const char **version, mbd_error *error) {
    (void)version;
    return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                    "this build cannot read C headers: install " PACKAGES " and build it again");
}
#endif
