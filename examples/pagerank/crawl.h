/* A generated crawl, the same on every run, and what both versions of the program print. */
#pragma once
#include "page.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LINKS_A_PAGE = 8, ROUNDS = 10 };
#define DAMPING 0.85F

static inline uint32_t pages_wanted(int argc, char **argv) {
    const unsigned long count = argc > 1 ? strtoul(argv[1], NULL, 10) : 2000000;
    return count <= UINT32_MAX / LINKS_A_PAGE ? (uint32_t)count : 0;
}

static inline struct page crawled_page(uint32_t number, uint32_t count) {
    struct page page = {.fetched = 1700000000 + (int64_t)number,
                        .bytes = 4096,
                        .first_in = number * LINKS_A_PAGE,
                        .links_in = LINKS_A_PAGE,
                        .rank = 1.0F / (float)count};
    snprintf(page.url, sizeof page.url, "https://example.org/%u", number);
    return page;
}

/* The page that a link comes from. Early pages have more links than late ones. */
static inline uint32_t link_source(size_t link, uint32_t count) {
    uint64_t mixed = (link + 1) * 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ mixed >> 31) * 0xD6E8FEB86659FD93U;
    const uint64_t fraction = (mixed >> 32) * (mixed >> 32) >> 32;
    return (uint32_t)(fraction * count >> 32);
}

static inline double seconds_now(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline void print_best(struct page best, double seconds) {
    printf("best: %s, with rank %.6g\nseconds: %.3g\n", best.url, best.rank, seconds);
}
