/* A record with every kind of member that is not simply a number to assign. */
#ifndef NODE_H
#define NODE_H

#include <stdbool.h>
#include <stdint.h>

enum shade { LIGHT, DARK = 3 };

union number {
    double real;
    struct {
        char tag;
        int64_t whole;
    } boxed;
};

struct link {
    const struct node *const to;
    unsigned weight : 5;
};

struct node {
    const int id;
    const enum shade shade;
    struct node *next, *children[2][2];
    int (*visit)(int);
    unsigned small : 3;
    signed offset : 11;
    unsigned : 2;
    bool alive : 1;
    enum shade tone : 2;
    char after;
    uint64_t low : 7, wide : 57;
    union {
        struct {
            float x, y, z;
        };
        float axes[3];
        const char *text;
        struct {
            uint16_t : 9, flag : 4;
        };
    };
    union number numbers[2];
    struct link links[2];
    long double precise;
};

#endif
