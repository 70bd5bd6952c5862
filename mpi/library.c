/* Finding an MPI while the program runs, and telling which binary interface it has. */
#include "group.h"

#include <dlfcn.h>
#include <stdio.h>

#define CHOICE "MEMBOUND_MPI_LIBRARY"

enum { NAME_BYTES = 128, VERSION_BYTES = 8192 /* the largest MPI_MAX_LIBRARY_VERSION_STRING */ };

typedef struct library {
    void *handle;
    const char *path;
    mbd_mpi_calls calls;
    int funneled; /* MPI_THREAD_FUNNELED */
    char name[NAME_BYTES];
} library;

static mbd_mpi_function find(const library *mpi, const char *name) {
    mbd_mpi_function function = NULL;
    *(void **)&function = dlsym(mpi->handle, name);
    return function;
}

static mbd_status need(const library *mpi, const char *name, mbd_mpi_function *function,
                       mbd_error *error) {
    *function = find(mpi, name);
    return *function ? MBD_OK
                     : MBD_FAIL(error, MBD_ERROR_DEVICE,
                                "%s is no MPI of version 3 or later: it lacks %s", mpi->path, name);
}

static mbd_status open_library(const char *path, library *mpi, mbd_error *error) {
    static const char *const open_mpi[] = {"libmpi.so.40", NULL};
    static const char *const any[] = {"libmpi.so.12", "libmpich.so.12", "libmpi.so.40",
                                      "libmpi_abi.so.1", NULL};
    const char *chosen[] = {path ? path : secure_getenv(CHOICE), NULL};
    const char *const *names = chosen[0] && *chosen[0]          ? chosen
                               : getenv("OMPI_COMM_WORLD_SIZE") ? open_mpi
                                                                : any;
    /* Open MPI's plug-ins expect its symbols to be global. */
    for (const char *const *name = names; *name; name++) {
        *mpi = (library){.handle = dlopen(*name, RTLD_NOW | (path ? RTLD_LOCAL : RTLD_GLOBAL)),
                         .path = *name};
        if (mpi->handle)
            return MBD_OK;
    }
    if (names == chosen)
        return MBD_FAIL(error, MBD_ERROR_DEVICE, "cannot load the MPI%s: %s",
                        path ? "" : " that " CHOICE " names", dlerror());
    return MBD_FAIL(error, MBD_ERROR_DEVICE,
                    "no MPI library (%s) was found: install mpich or openmpi-bin (Fedora: mpich or "
                    "openmpi, and load its module), or give its path in " CHOICE,
                    names == any ? "libmpi.so.12, libmpich.so.12 or libmpi.so.40" : *names);
}

static bool has_standard_abi(const library *mpi) {
    int (*get_version)(int *, int *) = (int (*)(int *, int *))find(mpi, "MPI_Abi_get_version");
    int major = 0;
    return get_version && get_version(&major, &(int){0}) == 0 && major == 1;
}

static void set_constants(library *mpi, uintptr_t world, uintptr_t byte, uintptr_t errors_return,
                          int funneled) {
    mpi->calls.comm_world = world;
    mpi->calls.byte = byte;
    mpi->calls.errors_return = errors_return;
    mpi->funneled = funneled;
}

/* Open MPI's handles are the addresses of its variables. A program that is linked against it holds
 * those itself, and the library's own then go unused. */
static uintptr_t find_variable(const library *mpi, const char *name) {
    void *own = dlsym(mpi->handle, name);
    void *in_use = own ? dlsym(RTLD_DEFAULT, name) : NULL;
    return (uintptr_t)(in_use ? in_use : own);
}

/* The constants are fixed by MPI 5.0, by MPICH's ABI and by Open MPI's symbols. The standard lets
 * the versions be asked for before MPI is initialised. */
static mbd_status recognise(library *mpi, mbd_error *error) {
    mbd_mpi_function get_version = NULL;
    MBD_TRY(need(mpi, "MPI_Get_library_version", &get_version, error));
    char version[VERSION_BYTES] = "";
    (void)((int (*)(char *, int *))get_version)(version, &(int){0});
    for (char *tab = version; (tab = strchr(tab, '\t'));)
        *tab = ' ';
    mbd_printable(mpi->name, sizeof mpi->name, version, strcspn(version, ",\n"));

    const uintptr_t world = find_variable(mpi, "ompi_mpi_comm_world");
    if (has_standard_abi(mpi))
        set_constants(mpi, 0x101, 0x247, 0x143, 1024);
    else if (world)
        set_constants(mpi, world, find_variable(mpi, "ompi_mpi_byte"),
                      find_variable(mpi, "ompi_mpi_errors_return"), 1);
    else if (strstr(version, "MPICH") || strstr(version, "MVAPICH") ||
             strstr(version, "Intel(R) MPI"))
        set_constants(mpi, 0x44000000, 0x4c00010d, 0x54000001, 1);
    else
        return MBD_FAIL(error, MBD_ERROR_DEVICE,
                        "%s is '%s', whose binary interface is not Open MPI's, MPICH's or the "
                        "standard's: it can be used only from C, through mbd_mpi_join",
                        mpi->path, mpi->name);
    return MBD_OK;
}

static mbd_status load(const char *path, library *mpi, mbd_error *error) {
    MBD_TRY(open_library(path, mpi, error));
    MBD_TRY(recognise(mpi, error));
    mbd_mpi_calls *calls = &mpi->calls;
    MBD_TRY(need(mpi, "MPI_Comm_idup", &calls->comm_idup, error));
    MBD_TRY(need(mpi, "MPI_Comm_free", &calls->comm_free, error));
    MBD_TRY(need(mpi, "MPI_Comm_set_errhandler", &calls->comm_set_errhandler, error));
    MBD_TRY(need(mpi, "MPI_Comm_test_inter", &calls->comm_test_inter, error));
    MBD_TRY(need(mpi, "MPI_Comm_rank", &calls->comm_rank, error));
    MBD_TRY(need(mpi, "MPI_Comm_size", &calls->comm_size, error));
    MBD_TRY(need(mpi, "MPI_Isend", &calls->isend, error));
    MBD_TRY(need(mpi, "MPI_Irecv", &calls->irecv, error));
    MBD_TRY(need(mpi, "MPI_Test", &calls->test, error));
    return need(mpi, "MPI_Error_string", &calls->error_string, error);
}

mbd_status mbd_mpi_load(const char *path, mbd_mpi_calls *calls, char name[NAME_BYTES],
                        mbd_error *error) {
    PROVIDE(error);
    MBD_REQUIRE(calls, error);
    library mpi;
    MBD_TRY(load(path, &mpi, error));
    *calls = mpi.calls;
    if (name)
        memcpy(name, mpi.name, sizeof mpi.name);
    return MBD_OK;
}

mbd_status mbd_mpi_start(mbd_mpi_group **group, mbd_error *error) {
    PROVIDE(error);
    MBD_REQUIRE(group, error);
    *group = NULL;
    library mpi;
    mbd_mpi_function initialise = NULL;
    mbd_mpi_function was_initialised = NULL;
    mbd_mpi_function finalise = NULL;
    MBD_TRY(load(NULL, &mpi, error));
    MBD_TRY(need(&mpi, "MPI_Init_thread", &initialise, error));
    MBD_TRY(need(&mpi, "MPI_Finalize", &finalise, error));
    MBD_TRY(need(&mpi, "MPI_Initialized", &was_initialised, error));
    int started = 0;
    if (((int (*)(int *))was_initialised)(&started) || started)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "MPI can be started only once in a process: use mbd_mpi_join");
    int provided = 0;
    if (((int (*)(int *, char ***, int, int *))initialise)(NULL, NULL, mpi.funneled, &provided) ||
        provided < mpi.funneled)
        return MBD_FAIL(error, MBD_ERROR_DEVICE,
                        "%s could not be initialised with MPI_THREAD_FUNNELED", mpi.name);
    /* After a failure MPI is not finalised, so that the launcher ends any rank that is waiting. */
    MBD_TRY(mbd_mpi_join_with(&mpi.calls, mpi.calls.comm_world, group, error));
    (*group)->finalise = (int (*)(void))finalise;
    return MBD_OK;
}
