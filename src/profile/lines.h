/* From an address to its line and its function, by a file's debugging information. */
#ifndef MBD_PROFILE_LINES_H
#define MBD_PROFILE_LINES_H

#include <membound/trace.h>

#if defined(MBD_HAVE_LIBDW) && defined(MBD_HAVE_LIBELF)
#define MBD_HAVE_NAMES
#endif

struct Dwfl_Module;
typedef struct mbd_lines mbd_lines;

/* NULL if memory ran out. It must be closed before the module. */
mbd_lines *mbd_lines_open(struct Dwfl_Module *module);
void mbd_lines_close(mbd_lines *lines);

/* Sets the place's file and line if they are known, and for code that was inlined its function,
 * which may be mangled. Code that was inlined from a system's header goes by the line that called
 * it. With `outward`, it gives the place so many inlined calls further out. Returns whether there
 * are more. The strings last until `lines` is closed. */
bool mbd_lines_find(mbd_lines *lines, uint64_t address, int outward, mbd_place *place);

#endif
