#include "files/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SHOWN = 8, COUNT_ROOM = 40, NEAREST = 5, MAX_PART_DIGITS = 6, PAIR_BUCKETS = 4096 };

bool mbd_ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text);
    return length >= strlen(ending) && strcmp(text + length - strlen(ending), ending) == 0;
}

const char *mbd_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *mbd_path_beside(mbd_arena *arena, const char *path, const char *name) {
    return mbd_arena_format(arena, "%.*s%s", (int)(mbd_file_name(path) - path), path, name);
}

/* Steps back over `before` and a number that end at *end. Returns the number, or 0. */
static int number_before(const char *start, const char **end, const char *before) {
    const char *at = *end;
    while (at > start && at[-1] >= '0' && at[-1] <= '9')
        at--;
    const size_t length = strlen(before);
    if (at == *end || *end - at > MAX_PART_DIGITS || (size_t)(at - start) < length ||
        memcmp(at - length, before, length) != 0)
        return 0;
    *end = at - length;
    return (int)strtol(at, NULL, 10);
}

bool mbd_part_parse(const char *path, mbd_part *part) {
    const char *name = mbd_file_name(path);
    const char *at = strrchr(name, '.');
    if (!at)
        return false;
    part->path = path;
    part->count = number_before(name, &at, "-of-");
    part->tail = at;
    part->number = number_before(name, &at, "-");
    part->stem = (int)(at - path);
    part->digits = (int)(part->tail - at) - 1;
    return part->number >= 1 && part->number <= part->count;
}

const char *mbd_part_path(mbd_arena *arena, const mbd_part *part, int number) {
    return mbd_arena_format(arena, "%.*s-%0*d%s", part->stem, part->path, part->digits, number,
                            part->tail);
}

void mbd_name_list_add(mbd_name_list *list, const char *name) {
    char *end = list->text + list->length;
    const size_t room = sizeof list->text - list->length;
    if (list->shown == list->count && list->shown < MAX_SHOWN) {
        const size_t length =
            (size_t)snprintf(end, room, "%s'%.200s'", list->shown ? ", " : "", name);
        if (length + COUNT_ROOM < room) {
            list->length += length;
            list->shown++;
        }
    }
    if (++list->count > list->shown)
        (void)snprintf(end, room, " and %zu more", list->count - list->shown);
}

/* Names are compared by the pairs of neighbouring characters that they share. Unlike an edit
 * distance, this takes linear time and also finds a name from a fragment of it. */
typedef struct pair_counts {
    uint32_t wanted[PAIR_BUCKETS];
    uint32_t matched[PAIR_BUCKETS];
} pair_counts;

/* The pair that ends at `at`, whatever its case. The name's two ends count as characters. */
static size_t pair_at(const char *name, size_t at) {
    const size_t before = at ? (unsigned char)name[at - 1] | 0x20U : 0;
    return (before * 97 + ((unsigned char)name[at] | 0x20U)) % PAIR_BUCKETS;
}

static double likeness(pair_counts *pairs, const char *wanted, size_t wanted_length,
                       const char *name) {
    const size_t length = strlen(name);
    size_t shared = 0;
    for (size_t at = 0; at <= length; at++) {
        const size_t pair = pair_at(name, at);
        shared += pairs->matched[pair]++ < pairs->wanted[pair];
    }
    for (size_t at = 0; at <= length; at++)
        pairs->matched[pair_at(name, at)] = 0;
    const bool contains = length >= wanted_length && strstr(name, wanted);
    return contains + 2.0 * (double)shared / (double)(length + wanted_length + 2);
}

mbd_name_list mbd_nearest_names(const mbd_model *model, const char *name) {
    pair_counts pairs = {0};
    const size_t length = strlen(name);
    for (size_t at = 0; at <= length; at++)
        pairs.wanted[pair_at(name, at)]++;

    struct {
        const char *name;
        double likeness;
    } best[NEAREST + 1] = {0};
    for (size_t i = 0; i < model->listed; i++) {
        const char *other = model->tensors[i].info.name;
        const double score = likeness(&pairs, name, length, other);
        size_t place = NEAREST;
        for (; place > 0 && (!best[place - 1].name || best[place - 1].likeness < score); place--)
            best[place] = best[place - 1];
        best[place].name = other;
        best[place].likeness = score;
    }
    mbd_name_list list = {0};
    for (size_t i = 0; i < NEAREST && best[i].name; i++)
        mbd_name_list_add(&list, best[i].name);
    return list;
}
