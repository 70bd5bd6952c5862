/* A counted reference to whatever keeps some bytes alive. */
#ifndef MBD_BASE_OWNER_H
#define MBD_BASE_OWNER_H

#include <stdatomic.h>

/* Embedded as the first member of the thing that it counts, with one reference to begin with. */
typedef struct mbd_owner {
    atomic_long references;
    void (*destroy)(struct mbd_owner *owner);
} mbd_owner;

static inline void mbd_owner_init(mbd_owner *owner, void (*destroy)(mbd_owner *owner)) {
    atomic_init(&owner->references, 1);
    owner->destroy = destroy;
}

/* Both accept NULL. */
static inline mbd_owner *mbd_owner_retain(mbd_owner *owner) {
    if (owner)
        atomic_fetch_add_explicit(&owner->references, 1, memory_order_relaxed);
    return owner;
}

static inline void mbd_owner_release(mbd_owner *owner) {
    if (owner && atomic_fetch_sub_explicit(&owner->references, 1, memory_order_acq_rel) == 1)
        owner->destroy(owner);
}

#endif
