#pragma once
#include <stdint.h>

/* What a crawler keeps about a page: 128 bytes, of which ranking uses 20. */
struct page {
    char url[96];
    int64_t fetched;
    uint32_t bytes;
    uint32_t first_in, links_in, links_out;
    float rank, share;
};
