#include "profile/code.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/uio.h>

#include "base/arith.h"

enum { LONGEST_FUNCTION = 1024 };

/* Keeps memory bounded however many programs a run starts. */
static void limit(mbd_dictionary *cache, size_t most) {
    if (cache->count >= most)
        mbd_dictionary_clear(cache);
}

/* A place, with room for its function's name. */
typedef struct frame {
    mbd_place place;
    bool is_inlined;
    char function[LONGEST_FUNCTION];
} frame;

static void describe(const mbd_occupant *module, uint64_t address, int outward, frame *found) {
    found->place = (mbd_place){.function = "", .file = "", .binary = module->name};
    found->is_inlined =
        module->has_image &&
        mbd_binary_place(module->binary, address - module->image.bias, outward, &found->place);
    mbd_symbol_name(found->place.function, found->function, sizeof found->function);
    found->place.function = found->function;
}

static mbd_status number_place(mbd_code_cache *cache, const mbd_sink *sink, const mbd_place *place,
                               uint32_t *number, mbd_error *error) {
    const uint64_t key = mbd_mix_text(
        mbd_mix_text(mbd_mix_text(place->line, place->function), place->file), place->binary);
    const uint32_t *known = mbd_dictionary_find(&cache->by_name, key);
    *number = known ? *known : 0;
    if (known || cache->place_count == MBD_MAX_REGIONS)
        return MBD_OK;
    uint32_t *added = mbd_dictionary_add(&cache->by_name, key, sizeof *added, error);
    if (!added)
        return MBD_ERROR_MEMORY;
    *number = *added = ++cache->place_count;
    return sink->place ? sink->place(sink->context, *number, place, error) : MBD_OK;
}

mbd_status mbd_code_place(mbd_code_cache *cache, mbd_space *space, mbd_sample *sample,
                          mbd_error *error) {
    const mbd_span *span =
        mbd_spans_find_again(&space->mappings, sample->code, &cache->mapping_hint);
    sample->place = 0;
    if (!span)
        return MBD_OK;
    const mbd_occupant *module = span->occupant;
    const uint64_t key = mbd_mix_key(module->serial, module->has_image ? sample->code : 0);
    uint32_t *number = mbd_dictionary_find(&cache->places, key);
    if (!number) {
        limit(&cache->places, 1 << 20);
        number = mbd_dictionary_add(&cache->places, key, sizeof *number, error);
        if (!number)
            return MBD_ERROR_MEMORY;
        frame found;
        describe(module, sample->code, 0, &found);
        /* Stripped code goes by its address in the file, as objdump and addr2line take it. */
        if (module->has_image && !*found.function)
            (void)snprintf(found.function, sizeof found.function, "+0x%" PRIx64,
                           sample->code - module->image.bias);
        MBD_TRY(number_place(cache, space->ledger->sink, &found.place, number, error));
    }
    sample->place = *number;
    return MBD_OK;
}

/* From the file where there is one, since the process may have ended. */
static void read_code(const mbd_space *space, const mbd_span *span, mbd_code *code) {
    code->before = (size_t)mbd_min(MBD_CODE_BEFORE, (int64_t)(code->counter - span->start));
    const uint64_t start = code->counter - code->before;
    const size_t size = (size_t)mbd_min(sizeof code->bytes, (int64_t)(span->end - start));
    if (span->occupant->binary) {
        code->size =
            mbd_binary_read(span->occupant->binary, start - span->file_base, code->bytes, size);
    } else if (space->ledger->live) {
        const struct iovec ours = {code->bytes, size};
        const struct iovec theirs = {(void *)start, size}; // NOLINT(performance-no-int-to-ptr)
        code->size =
            (size_t)mbd_max(process_vm_readv((pid_t)space->witness, &ours, 1, &theirs, 1, 0), 0);
    }
}

mbd_status mbd_code_recipe(mbd_code_cache *cache, mbd_space *space, const mbd_registers *registers,
                           uint64_t counter, const mbd_recipe **recipe, mbd_error *error) {
    const mbd_span *span = mbd_spans_find(&space->mappings, counter);
    const mbd_architecture architecture = registers->architecture;
    const bool stops_early = cache->stops_early || registers->resumes;
    mbd_recipe *made = &cache->latest;
    made->count = 0;
    *recipe = made;
    if (!span || architecture == MBD_ARCHITECTURE_OTHER || span->end > INT64_MAX)
        return MBD_OK;
    /* Code that is made at run time may be replaced, so it is read each time. */
    if (span->occupant->region.origin == MBD_ORIGIN_FILE) {
        const uint64_t key = mbd_mix_key(span->occupant->serial, 2 * counter + stops_early);
        if ((*recipe = mbd_dictionary_find(&cache->recipes, key)))
            return MBD_OK;
        limit(&cache->recipes, 1 << 16);
        if (!(*recipe = made = mbd_dictionary_add(&cache->recipes, key, sizeof *made, error)))
            return MBD_ERROR_MEMORY;
    }
    mbd_code code = {.architecture = architecture, .counter = counter};
    read_code(space, span, &code);
    if (code.size >= code.before)
        mbd_recipe_make(&code, stops_early, made);
    return MBD_OK;
}

/* The language's own layers say nothing of what was allocated. */
static bool is_runtime(const mbd_place *place) {
    static const char *const libraries[] = {"libc.so", "libc-", "libstdc++", "libc++", "ld-"};
    for (size_t i = 0; i < MBD_COUNT(libraries); i++)
        if (strncmp(basename(place->binary), libraries[i], strlen(libraries[i])) == 0)
            return true;
    const char *function = place->function;
    return strncmp(function, "std::", 5) == 0 || strncmp(function, "void std::", 10) == 0 ||
           strncmp(function, "__gnu_cxx::", 11) == 0 || strcmp(function, "_start") == 0;
}

enum { LONGEST_SITE = 512, NAMED_FRAMES = 3 };

/* What is inlined from a header is some library's way of allocating. */
static bool is_wrapper(const frame *found) {
    const char *suffix = strrchr(basename(found->place.file), '.');
    return found->is_inlined && (!suffix || suffix[1] == 'h');
}

static void add_call(char *name, const mbd_place *place, uint64_t address) {
    char where[128];
    if (place->line)
        (void)snprintf(where, sizeof where, "%.100s:%u", basename(place->file), place->line);
    else
        (void)snprintf(where, sizeof where, "%.100s+0x%" PRIx64, basename(place->binary), address);
    const size_t length = strlen(name);
    const int shown = (int)mbd_min(100, (int64_t)strcspn(place->function, "("));
    (void)snprintf(name + length, LONGEST_SITE - length, shown ? "%s%.*s (%s)" : "%s%.*s%s",
                   length ? " < " : "", shown, place->function, where);
}

static void name_site(const mbd_space *space, const uint64_t *frames, size_t count, char *name) {
    int named = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t call = frames[i] - 1;
        const mbd_span *span = mbd_spans_find(&space->mappings, call);
        frame found = {.is_inlined = span != NULL};
        for (int outward = 0; found.is_inlined && named < NAMED_FRAMES; outward++) {
            describe(span->occupant, call, outward, &found);
            if (is_runtime(&found.place) || is_wrapper(&found))
                continue;
            add_call(name, &found.place, call - span->occupant->image.bias);
            named++;
        }
    }
    if (!named)
        (void)snprintf(name, LONGEST_SITE, "[allocation]");
}

mbd_status mbd_code_site(mbd_code_cache *cache, mbd_space *space, const uint64_t *frames,
                         size_t count, const char **name, mbd_error *error) {
    uint64_t key = 0;
    for (size_t i = 0; i < count; i++) {
        const mbd_span *span = mbd_spans_find(&space->mappings, frames[i]);
        key = mbd_mix_key(mbd_mix_key(key, frames[i]), span ? span->occupant->serial : 0);
    }
    limit(&cache->site_names, 1 << 16);
    char *text = mbd_dictionary_add(&cache->site_names, key, LONGEST_SITE, error);
    if (!text)
        return MBD_ERROR_MEMORY;
    if (!*text)
        name_site(space, frames, count, text);
    *name = text;
    return MBD_OK;
}

void mbd_code_cache_clear(mbd_code_cache *cache) {
    mbd_dictionary_clear(&cache->places);
    mbd_dictionary_clear(&cache->by_name);
    mbd_dictionary_clear(&cache->recipes);
    mbd_dictionary_clear(&cache->site_names);
}
