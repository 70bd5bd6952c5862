/* A path by which a file that is open can be opened again, or linked. */
#ifndef MBD_PLATFORM_DESCRIPTOR_H
#define MBD_PLATFORM_DESCRIPTOR_H

#include <stdio.h>

typedef struct mbd_descriptor_path {
    char text[40];
} mbd_descriptor_path;

/* Not /proc/self, whose descriptors are gone once the main thread has ended. */
static inline mbd_descriptor_path mbd_path_of(int descriptor) {
    mbd_descriptor_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/thread-self/fd/%d", descriptor);
    return path;
}

#endif
