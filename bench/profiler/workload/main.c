#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs.h"

static const struct {
    const char *name;
    void (*run)(const settings *chosen);
} programs[] = {
    {"stream", run_stream},       {"random", run_random},
    {"chase", run_chase},         {"phases", run_phases},
    {"twins", run_twins},         {"edges", run_edges},
    {"pagerank", run_pagerank},   {"components", run_components},
    {"triangles", run_triangles}, {"requests", run_requests},
    {"gets", run_gets},           {"rows", run_rows},
    {"store", run_store},         {"decoder", run_decoder},
    {"ring", run_ring},           {"crowd", run_crowd},
};

static _Noreturn void usage(void) {
    fputs("Usage: workload stream|random|chase|phases [--kib N] [--seconds S | --rounds N...]\n"
          "       workload twins [--kib N] [--seconds S]\n"
          "       workload pagerank|components|triangles|edges [--scale N]\n"
          "       workload requests --port N [--scale N] [--seconds S]\n"
          "       workload gets --port N [--scale N]\n"
          "       workload rows [--file PATH | --kib N] [--pattern "
          "skewed|sorted|tail|uniform|stream]\n"
          "       workload crowd --pattern mappings|allocations|threads|processes [--rounds N]\n"
          "       workload ring [--kib N]\n"
          "       workload store [--scale N] [--seed N]\n"
          "       workload decoder [--prompt TOKENS] [--rounds TOKENS] [--seed N]\n"
          "  --kib N      the memory in all; default 1048576\n"
          "  --seconds S  how long to work; default 30\n"
          "  --rounds N   how much to work instead, given once for each phase\n"
          "  --scale N    2^N vertices or keys, with N from 4 to 28; default 22\n"
          "  --port N     of a memcached on 127.0.0.1, whose keys it overwrites\n"
          "  --seed N     chooses the requests, or the first token; default 1\n"
          "  --cache N    in the counted build, also count the misses of a cache of N KiB\n",
          stderr);
    exit(2);
}

static double number(double least, double most) {
    char *end;
    double value = strtod(optarg, &end);
    if (*end || !(value >= least && value <= most))
        usage();
    return value;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"kib", required_argument, NULL, 'k'},
        {"seconds", required_argument, NULL, 's'},
        {"rounds", required_argument, NULL, 'r'},
        {"scale", required_argument, NULL, 'n'},
        {"port", required_argument, NULL, 'p'},
        {"file", required_argument, NULL, 'f'},
        {"pattern", required_argument, NULL, 'a'},
        {"seed", required_argument, NULL, 'e'},
        {"cache", required_argument, NULL, 'c'},
        {"prompt", required_argument, NULL, 't'},
        {0},
    };
    settings chosen = {.kib = 1 << 20, .seconds = 30, .scale = 22, .seed = 1};
    for (int option, phases = 0; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'k')
            chosen.kib = (uint64_t)number(1, 1 << 26);
        else if (option == 's')
            chosen.seconds = number(0.001, 1e6);
        else if (option == 'r' && phases < MAX_PHASES)
            chosen.rounds[phases++] = (uint64_t)number(1, 1e12);
        else if (option == 'n')
            chosen.scale = (int)number(4, 28);
        else if (option == 'p')
            chosen.port = (int)number(1, 65535);
        else if (option == 'f')
            chosen.file = optarg;
        else if (option == 'a')
            chosen.pattern = optarg;
        else if (option == 'e')
            chosen.seed = (uint64_t)number(0, 1e9);
        else if (option == 't')
            chosen.prompt = (size_t)number(0, 1e9);
        else if (option == 'c')
            start_cache((size_t)number(16, 1 << 24) << 10);
        else
            usage();
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; optind + 1 == argc && i < sizeof programs / sizeof *programs; i++) {
        if (!strcmp(argv[optind], programs[i].name)) {
            programs[i].run(&chosen);
            return 0;
        }
    }
    usage();
}
