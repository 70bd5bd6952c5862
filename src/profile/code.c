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

static mbd_place describe(const mbd_object *module, uint64_t address,
                          char function[LONGEST_FUNCTION]) {
    mbd_place place = {.function = "", .file = "", .binary = module->name};
    if (module->has_image) {
        mbd_binary_place(module->binary, address - module->image.bias, &place);
        mbd_symbol_name(place.function, function, LONGEST_FUNCTION);
        place.function = function;
    }
    return place;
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
    const mbd_range *range =
        mbd_ranges_find_again(&space->mappings, sample->code, &cache->mapping_hint);
    sample->place = 0;
    if (!range)
        return MBD_OK;
    const mbd_object *module = range->object;
    const uint64_t key = mbd_mix_key(module->serial, module->has_image ? sample->code : 0);
    uint32_t *number = mbd_dictionary_find(&cache->places, key);
    if (!number) {
        limit(&cache->places, 1 << 20);
        number = mbd_dictionary_add(&cache->places, key, sizeof *number, error);
        if (!number)
            return MBD_ERROR_MEMORY;
        char function[LONGEST_FUNCTION];
        const mbd_place place = describe(module, sample->code, function);
        /* Stripped code goes by its address in the file, as objdump and addr2line take it. */
        if (module->has_image && !*place.function)
            (void)snprintf(function, sizeof function, "+0x%" PRIx64,
                           sample->code - module->image.bias);
        MBD_TRY(number_place(cache, space->ledger->sink, &place, number, error));
    }
    sample->place = *number;
    return MBD_OK;
}

/* From the file where there is one, since the process may have ended. */
static void read_code(const mbd_space *space, const mbd_range *range, mbd_code *code) {
    code->before = (size_t)mbd_min(MBD_CODE_BEFORE, (int64_t)(code->counter - range->start));
    const uint64_t start = code->counter - code->before;
    const size_t size = (size_t)mbd_min(sizeof code->bytes, (int64_t)(range->end - start));
    if (range->object->binary) {
        code->size =
            mbd_binary_read(range->object->binary, start - range->file_base, code->bytes, size);
    } else if (space->ledger->live) {
        const struct iovec ours = {code->bytes, size};
        const struct iovec theirs = {(void *)start, size}; // NOLINT(performance-no-int-to-ptr)
        code->size =
            (size_t)mbd_max(process_vm_readv((pid_t)space->witness, &ours, 1, &theirs, 1, 0), 0);
    }
}

mbd_status mbd_code_recipe(mbd_code_cache *cache, mbd_space *space, const mbd_registers *registers,
                           uint64_t counter, const mbd_recipe **recipe, mbd_error *error) {
    const mbd_range *range = mbd_ranges_find(&space->mappings, counter);
    const mbd_architecture architecture = registers->architecture;
    const bool stops_early = cache->stops_early || registers->resumes;
    mbd_recipe *made = &cache->latest;
    made->count = 0;
    *recipe = made;
    if (!range || architecture == MBD_ARCHITECTURE_OTHER || range->end > INT64_MAX)
        return MBD_OK;
    /* Code that is made at run time may be replaced, so it is read each time. */
    if (range->object->region.origin == MBD_ORIGIN_FILE) {
        const uint64_t key = mbd_mix_key(range->object->serial, 2 * counter + stops_early);
        if ((*recipe = mbd_dictionary_find(&cache->recipes, key)))
            return MBD_OK;
        limit(&cache->recipes, 1 << 16);
        if (!(*recipe = made = mbd_dictionary_add(&cache->recipes, key, sizeof *made, error)))
            return MBD_ERROR_MEMORY;
    }
    mbd_code code = {.architecture = architecture, .counter = counter};
    read_code(space, range, &code);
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

static void name_site(const mbd_space *space, const uint64_t *frames, size_t count, char *name) {
    int named = 0;
    for (size_t i = 0; i < count && named < NAMED_FRAMES; i++) {
        const uint64_t call = frames[i] - 1;
        const mbd_range *range = mbd_ranges_find(&space->mappings, call);
        char function[LONGEST_FUNCTION];
        const mbd_place place = range ? describe(range->object, call, function) : (mbd_place){0};
        if (!range || is_runtime(&place))
            continue;
        char where[128];
        if (place.line)
            (void)snprintf(where, sizeof where, "%.100s:%u", basename(place.file), place.line);
        else
            (void)snprintf(where, sizeof where, "%.100s+0x%" PRIx64, basename(place.binary),
                           call - range->object->image.bias);
        const size_t length = strlen(name);
        const int shown = (int)mbd_min(100, (int64_t)strcspn(place.function, "("));
        (void)snprintf(name + length, LONGEST_SITE - length, shown ? "%s%.*s (%s)" : "%s%.*s%s",
                       named++ ? " < " : "", shown, place.function, where);
    }
    if (!named)
        (void)snprintf(name, LONGEST_SITE, "[allocation]");
}

mbd_status mbd_code_site(mbd_code_cache *cache, mbd_space *space, const uint64_t *frames,
                         size_t count, const char **name, mbd_error *error) {
    uint64_t key = 0;
    for (size_t i = 0; i < count; i++) {
        const mbd_range *range = mbd_ranges_find(&space->mappings, frames[i]);
        key = mbd_mix_key(mbd_mix_key(key, frames[i]), range ? range->object->serial : 0);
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
