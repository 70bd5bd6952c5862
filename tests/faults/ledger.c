/* The memory, mappings and descriptors that membound holds. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "inject.h"

enum { BUCKETS = 1 << 10, MOST_BLOCKS = 1 << 18, MOST_MAPPINGS = 1024, MOST_DESCRIPTORS = 64 };

typedef struct block_entry {
    const void *block;
    const void *site; /* NULL once it is freed */
    struct block_entry *next;
} block_entry;

typedef struct mapping_entry {
    uintptr_t start, end;
    const void *site;
} mapping_entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block_entry blocks[MOST_BLOCKS], *buckets[BUCKETS], *spare_entries;
static mapping_entry mappings[MOST_MAPPINGS];
static size_t block_count, mapping_count;
static bool was_open[MOST_DESCRIPTORS];

static bool is_open(int descriptor) {
    return fcntl(descriptor, F_GETFD) >= 0;
}

void ledger_open(void) {
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
        was_open[descriptor] = is_open(descriptor);
}

static block_entry **bucket_of(const void *block) {
    return &buckets[(uintptr_t)block / 16 % BUCKETS];
}

void ledger_add_block(const void *block, const void *site) {
    if (!block || !site)
        return;
    (void)pthread_mutex_lock(&lock);
    if (block_count == MOST_BLOCKS)
        abort();
    block_entry *entry = spare_entries ? spare_entries : &blocks[block_count++];
    spare_entries = entry->next;
    *entry = (block_entry){block, site, *bucket_of(block)};
    *bucket_of(block) = entry;
    (void)pthread_mutex_unlock(&lock);
}

const void *ledger_remove_block(const void *block) {
    (void)pthread_mutex_lock(&lock);
    block_entry **link = bucket_of(block);
    while (*link && (*link)->block != block)
        link = &(*link)->next;
    block_entry *entry = *link;
    const void *site = entry ? entry->site : NULL;
    if (entry) {
        *link = entry->next;
        *entry = (block_entry){.next = spare_entries};
        spare_entries = entry;
    }
    (void)pthread_mutex_unlock(&lock);
    return site;
}

static uintptr_t end_of(const void *start, size_t bytes) {
    const uintptr_t page = (uintptr_t)getpagesize();
    return ((uintptr_t)start + bytes + page - 1) / page * page;
}

static void keep_mapping(mapping_entry entry) {
    if (mapping_count == MOST_MAPPINGS)
        abort();
    if (entry.start < entry.end)
        mappings[mapping_count++] = entry;
}

void ledger_add_mapping(const void *start, size_t bytes, const void *site) {
    (void)pthread_mutex_lock(&lock);
    keep_mapping((mapping_entry){(uintptr_t)start, end_of(start, bytes), site});
    (void)pthread_mutex_unlock(&lock);
}

void ledger_remove_mapping(const void *start, size_t bytes) {
    const uintptr_t end = end_of(start, bytes);
    (void)pthread_mutex_lock(&lock);
    for (size_t i = mapping_count; i-- > 0;) {
        const mapping_entry old = mappings[i];
        if (old.end <= (uintptr_t)start || end <= old.start)
            continue;
        mappings[i] = mappings[--mapping_count];
        keep_mapping((mapping_entry){old.start, (uintptr_t)start, old.site});
        keep_mapping((mapping_entry){end, old.end, old.site});
    }
    (void)pthread_mutex_unlock(&lock);
}

static void log_left(const char *what, const void *site) {
    char text[512];
    describe_site(text, sizeof text, site);
    inject_log("left %s %s\n", what, text);
}

void ledger_log_what_is_left(void) {
    (void)ledger_remove_block(stdin->_IO_buf_base);
    (void)ledger_remove_block(stdout->_IO_buf_base);
    (void)pthread_mutex_lock(&lock);
    for (size_t i = 0; i < block_count; i++)
        if (blocks[i].site)
            log_left("memory", blocks[i].site);
    for (size_t i = 0; i < mapping_count; i++)
        log_left("mapping", mappings[i].site);
    (void)pthread_mutex_unlock(&lock);
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
        if (is_open(descriptor) && !was_open[descriptor])
            inject_log("left descriptor\n");
}
