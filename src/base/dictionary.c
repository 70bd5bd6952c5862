#include "base/dictionary.h"

#include <stdlib.h>

static size_t home_of(const mbd_dictionary *dictionary, uint64_t key) {
    return (key ^ key >> 32) * 0x9e3779b97f4a7c15 >> 32 & (dictionary->capacity - 1);
}

/* The key's entry, or the free one that it would take. */
static struct mbd_dictionary_entry *entry_of(const mbd_dictionary *dictionary, uint64_t key) {
    size_t at = home_of(dictionary, key);
    while (dictionary->entries[at].record && dictionary->entries[at].key != key)
        at = (at + 1) & (dictionary->capacity - 1);
    return &dictionary->entries[at];
}

void *mbd_dictionary_find(const mbd_dictionary *dictionary, uint64_t key) {
    return dictionary->count ? entry_of(dictionary, key)->record : NULL;
}

static bool grow(mbd_dictionary *dictionary) {
    mbd_dictionary larger = *dictionary;
    larger.capacity = dictionary->capacity ? 2 * dictionary->capacity : 16;
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < dictionary->capacity; i++)
        if (dictionary->entries[i].record)
            *entry_of(&larger, dictionary->entries[i].key) = dictionary->entries[i];
    free(dictionary->entries);
    *dictionary = larger;
    return true;
}

void *mbd_dictionary_add(mbd_dictionary *dictionary, uint64_t key, size_t size, mbd_error *error) {
    void *record = mbd_dictionary_find(dictionary, key);
    if (record)
        return record;
    if (2 * dictionary->count < dictionary->capacity || grow(dictionary))
        record = calloc(1, size);
    if (!record) {
        (void)MBD_FAIL_MEMORY(error, size);
        return NULL;
    }
    *entry_of(dictionary, key) = (struct mbd_dictionary_entry){key, record};
    dictionary->count++;
    return record;
}

void mbd_dictionary_remove(mbd_dictionary *dictionary, uint64_t key) {
    if (!mbd_dictionary_find(dictionary, key))
        return;
    struct mbd_dictionary_entry *entry = entry_of(dictionary, key);
    free(entry->record);
    entry->record = NULL;
    dictionary->count--;
    /* The entries after it may have passed over its place, so they are put in again. */
    const size_t mask = dictionary->capacity - 1;
    for (size_t at = ((size_t)(entry - dictionary->entries) + 1) & mask;
         dictionary->entries[at].record; at = (at + 1) & mask) {
        const struct mbd_dictionary_entry moved = dictionary->entries[at];
        dictionary->entries[at].record = NULL;
        *entry_of(dictionary, moved.key) = moved;
    }
}

void *mbd_dictionary_next(const mbd_dictionary *dictionary, size_t *position) {
    void *record = NULL;
    while (!record && *position < dictionary->capacity)
        record = dictionary->entries[(*position)++].record;
    return record;
}

void mbd_dictionary_clear(mbd_dictionary *dictionary) {
    for (size_t i = 0; i < dictionary->capacity; i++)
        free(dictionary->entries[i].record);
    free(dictionary->entries);
    *dictionary = (mbd_dictionary){0};
}
