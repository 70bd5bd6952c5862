/* A hash table from 64-bit keys to records of one size. */
#ifndef MBD_BASE_DICTIONARY_H
#define MBD_BASE_DICTIONARY_H

#include "base/error.h"

/* All zero when empty. Records stay where they are until they are removed. */
typedef struct mbd_dictionary {
    struct mbd_dictionary_entry {
        uint64_t key;
        void *record; /* NULL in a free entry */
    } * entries;
    size_t capacity; /* a power of two */
    size_t count;
} mbd_dictionary;

/* NULL if there is none. */
void *mbd_dictionary_find(const mbd_dictionary *dictionary, uint64_t key);

/* Finds the record, or adds one of `size` zero bytes. NULL means that memory ran out. */
void *mbd_dictionary_add(mbd_dictionary *dictionary, uint64_t key, size_t size, mbd_error *error);

void mbd_dictionary_remove(mbd_dictionary *dictionary, uint64_t key);

/* Gives each record in turn, and then NULL. Start with `*position` at 0. */
void *mbd_dictionary_next(const mbd_dictionary *dictionary, size_t *position);

/* Frees the records, and leaves it empty. */
void mbd_dictionary_clear(mbd_dictionary *dictionary);

/* Folds one more value into a key that stands for several. */
static inline uint64_t mbd_mix_key(uint64_t key, uint64_t value) {
    key = (key ^ key >> 29) * 0xbf58476d1ce4e5b9 + value;
    return (key ^ key >> 32) * 0x9e3779b97f4a7c15;
}

static inline uint64_t mbd_mix_text(uint64_t key, const char *text) {
    do
        key = mbd_mix_key(key, (uint8_t)*text);
    while (*text++);
    return key;
}

#endif
