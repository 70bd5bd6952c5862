#include "disk_data.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <membound/engram.h>
#include <stdio.h>
#include <unistd.h>

enum { VOCABULARY = 248320, MOST_TOKENS = 1 << 19, ORDER = 3 };

void forget_file(const char *path) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    (void)fdatasync(file);
    (void)posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    (void)close(file);
}

mbd_status write_disk_table(const char *path, const uint8_t *pattern, mbd_error *error) {
    mbd_array_writer *writer = NULL;
    MBD_TRY(mbd_array_writer_open(path, MBD_U8, 2, (int64_t[]){DISK_ROWS, DISK_ROW_BYTES}, NULL,
                                  &writer, error));
    for (int64_t row = 0; row < DISK_ROWS; row += DISK_PATTERN_ROWS) {
        const int64_t bytes = mbd_min(DISK_PATTERN_ROWS, DISK_ROWS - row) * DISK_ROW_BYTES;
        const mbd_status status = mbd_array_writer_add(writer, pattern, bytes, error);
        if (status != MBD_OK) {
            mbd_array_writer_discard(writer);
            return status;
        }
    }
    MBD_TRY(mbd_array_writer_finish(writer, error));
    forget_file(path);
    return MBD_OK;
}

static int64_t read_tokens(FILE *text, int64_t *tokens) {
    int64_t count = 0;
    uint64_t word = 0;
    for (int next = getc(text); next != EOF && count + 1 < MOST_TOKENS; next = getc(text)) {
        if (isalnum(next) || next > 127) {
            word = (word ^ (uint64_t)next) * 0x100000001b3U;
            continue;
        }
        if (word)
            tokens[count++] = (int64_t)(word % VOCABULARY);
        if (ispunct(next))
            tokens[count++] = next;
        word = 0;
    }
    return count;
}

mbd_status hash_text(const char *path, pool *memory, int64_t **rows, int64_t *count,
                     mbd_error *error) {
    int64_t *words = pool_take(memory, MOST_TOKENS * (int64_t)sizeof(int64_t));
    *rows = pool_take(memory, (int64_t)sizeof(int64_t) * MOST_TOKENS * TEXT_HEADS);
    MBD_TRY(pool_check(memory, error));
    FILE *text = fopen(path, "re");
    if (!text)
        return MBD_FAIL_IO(error, errno, "cannot open %s", path);
    mbd_tokens tokens = MBD_TOKENS_INIT;
    tokens.ids = mbd_ids64(words, read_tokens(text, words));
    (void)fclose(text);
    *count = tokens.ids.count * TEXT_HEADS / DISK_BATCH * DISK_BATCH;

    int64_t multipliers[ORDER];
    int64_t sizes[TEXT_HEADS];
    /* The primes lie a little above their bases, and must all fit. */
    const int64_t bases[] = {DISK_ROWS / TEXT_HEADS - 1000, DISK_ROWS / TEXT_HEADS - 1000};
    mbd_ngram_spec spec = MBD_NGRAM_SPEC_INIT;
    spec.order = ORDER;
    spec.heads = TEXT_HEADS / (ORDER - 1);
    spec.multipliers = multipliers;
    spec.sizes = sizes;
    spec.eos_id = 0;
    spec.vocabulary = VOCABULARY;
    MBD_TRY(mbd_ngram_multipliers(MBD_MULTIPLIERS_QWEN, VOCABULARY, ORDER, 0, 1234, multipliers,
                                  error));
    MBD_TRY(mbd_ngram_sizes(bases, ORDER, spec.heads, 0, sizes, error));
    mbd_ngram_hasher *hasher = NULL;
    MBD_TRY(mbd_ngram_hasher_new(&spec, &hasher, error));
    const mbd_status status = mbd_ngram_rows(hasher, &tokens, *rows, error);
    mbd_ngram_hasher_close(hasher);
    return status;
}
