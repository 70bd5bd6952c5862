/* What this CPU can run. */
#ifndef MBD_PLATFORM_CPU_H
#define MBD_PLATFORM_CPU_H

enum {
    MBD_CPU_AVX2 = 1U << 0, /* with FMA and F16C */
};

unsigned mbd_cpu_features(void);

#endif
