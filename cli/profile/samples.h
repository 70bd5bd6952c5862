/* report --samples: a trace as CSV. */
#ifndef CLI_SAMPLES_H
#define CLI_SAMPLES_H

#include <membound/trace.h>

typedef struct sample_printer {
    bool started;
} sample_printer;

/* A sink that prints each sample to standard output. */
mbd_sink sample_printer_sink(sample_printer *printer);

/* Prints the heading, unless a sample has already caused that. */
void sample_printer_start(sample_printer *printer);

#endif
