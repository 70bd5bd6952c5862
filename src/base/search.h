/* Binary search. */
#ifndef MBD_BASE_SEARCH_H
#define MBD_BASE_SEARCH_H

#include <stddef.h>

/* Sets the size_t `index` to the first one below `count` for which `is_before`, an expression in
 * `index`, is false; or to `count`. It must be true for every index before that one. */
#define MBD_SEARCH(index, count, is_before)                \
    do {                                                   \
        size_t passed = 0;                                 \
        for (size_t to_go = (count); to_go; to_go /= 2) {  \
            (index) = passed + to_go / 2;                  \
            passed += (is_before) ? to_go - to_go / 2 : 0; \
        }                                                  \
        (index) = passed;                                  \
    } while (0)

#endif
