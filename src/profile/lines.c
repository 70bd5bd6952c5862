/* libdw's own searches read a whole compilation unit for each address, and find no unit at all
 * without an index that clang does not write. So both units and functions are listed here. */
#include "profile/lines.h"

#ifdef MBD_HAVE_NAMES
#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include "base/dictionary.h"
#include "base/list.h"
#include "base/search.h"

enum { DEEPEST_SCOPE = 256 };

/* A stretch of code, and the unit or the function that it is part of. */
typedef struct stretch {
    uint64_t start, end;
    Dwarf_Die die;
} stretch;

typedef MBD_LIST(stretch) stretches;

struct mbd_lines {
    stretches units;
    mbd_dictionary functions; /* the stretches of each unit that has been asked about */
};

static mbd_status add_stretches(stretches *list, Dwarf_Die *die) {
    stretch it = {.die = *die};
    Dwarf_Addr base = 0;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &it.start, &it.end)) > 0;)
        if (it.start && it.start < it.end) /* the linker puts code that it dropped at 0 */
            MBD_APPEND(*list, it, NULL);
    return MBD_OK;
}

static int by_start(const void *first, const void *second) {
    return MBD_ORDER(((const stretch *)first)->start, ((const stretch *)second)->start);
}

static void sort(stretches *list) {
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, by_start);
}

static Dwarf_Die *die_at(const stretches *list, uint64_t address) {
    size_t i = 0;
    MBD_SEARCH(i, list->count, list->items[i].start <= address);
    return i && address < list->items[i - 1].end ? &list->items[i - 1].die : NULL;
}

mbd_lines *mbd_lines_open(Dwfl_Module *module) {
    mbd_lines *lines = calloc(1, sizeof *lines);
    if (!lines)
        return NULL;
    Dwarf_Addr bias = 0;
    for (Dwarf_Die *unit = NULL; (unit = dwfl_module_nextcu(module, unit, &bias));)
        (void)add_stretches(&lines->units, unit);
    sort(&lines->units);
    return lines;
}

void mbd_lines_close(mbd_lines *lines) {
    if (!lines)
        return;
    stretches *list = NULL;
    for (size_t at = 0; (list = mbd_dictionary_next(&lines->functions, &at));)
        free(list->items);
    mbd_dictionary_clear(&lines->functions);
    free(lines->units.items);
    free(lines);
}

static int add_function(Dwarf_Die *function, void *list) {
    return add_stretches(list, function) == MBD_OK ? DWARF_CB_OK : DWARF_CB_ABORT;
}

static Dwarf_Die *function_at(mbd_lines *lines, Dwarf_Die *unit, uint64_t address) {
    const uint64_t key = dwarf_dieoffset(unit);
    stretches *list = mbd_dictionary_find(&lines->functions, key);
    if (!list && (list = mbd_dictionary_add(&lines->functions, key, sizeof *list, NULL))) {
        (void)dwarf_getfuncs(unit, add_function, list, 0);
        sort(list);
    }
    return list ? die_at(list, address) : NULL;
}

/* Replaces a scope by the one inside it that holds the address. */
static bool descend(Dwarf_Die *scope, uint64_t address) {
    Dwarf_Die child;
    for (int ended = dwarf_child(scope, &child); !ended; ended = dwarf_siblingof(&child, &child))
        if (dwarf_haspc(&child, address) > 0) {
            *scope = child;
            return true;
        }
    return false;
}

/* Lists the inlined calls that lead to the address, the outermost first. Returns how many. */
static int list_calls(Dwarf_Die scope, uint64_t address, Dwarf_Die calls[DEEPEST_SCOPE]) {
    int count = 0;
    for (int depth = 0; depth < DEEPEST_SCOPE && descend(&scope, address); depth++)
        if (dwarf_tag(&scope) == DW_TAG_inlined_subroutine)
            calls[count++] = scope;
    return count;
}

/* The C and C++ libraries, the compilers' intrinsics, and our own accessors. */
static bool is_system_header(const char *file) {
    return strstr(file, "/usr/include/") || strstr(file, "/include/c++/") ||
           strstr(file, "/lib/gcc/") || strstr(file, "/lib/clang/") ||
           strstr(file, "include/membound/");
}

static bool read_number(Dwarf_Die *die, unsigned name, Dwarf_Word *number) {
    Dwarf_Attribute attribute;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), number) == 0;
}

static bool step_out(Dwarf_Die *unit, Dwarf_Die *call, mbd_place *place) {
    Dwarf_Files *files = NULL;
    Dwarf_Word index = 0;
    Dwarf_Word line = 0;
    const bool is_known = dwarf_getsrcfiles(unit, &files, NULL) == 0 &&
                          read_number(call, DW_AT_call_file, &index) &&
                          read_number(call, DW_AT_call_line, &line);
    const char *file = is_known ? dwarf_filesrc(files, index, NULL, NULL) : NULL;
    if (file) {
        place->file = file;
        place->line = (uint32_t)line;
    }
    return file;
}

static const char *name_of(Dwarf_Die *call) {
    Dwarf_Attribute attribute;
    const char *name = dwarf_formstring(dwarf_attr_integrate(call, DW_AT_linkage_name, &attribute));
    return name ? name : dwarf_diename(call);
}

bool mbd_lines_find(mbd_lines *lines, uint64_t address, int outward, mbd_place *place) {
    Dwarf_Die *unit = die_at(&lines->units, address);
    Dwarf_Line *line = unit ? dwarf_getsrc_die(unit, address) : NULL;
    const char *file = line ? dwarf_linesrc(line, NULL, NULL) : NULL;
    int number = 0;
    if (!file || dwarf_lineno(line, &number) != 0)
        return false;
    place->file = file;
    place->line = (uint32_t)number;
    const Dwarf_Die *function = function_at(lines, unit, address);
    Dwarf_Die calls[DEEPEST_SCOPE];
    int depth = function ? list_calls(*function, address, calls) : 0;
    while (depth && (is_system_header(place->file) || outward-- > 0) &&
           step_out(unit, &calls[depth - 1], place))
        depth--;
    const char *name = depth ? name_of(&calls[depth - 1]) : NULL;
    if (name)
        place->function = name;
    return depth && outward <= 0;
}

#endif
