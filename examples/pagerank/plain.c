/* PageRank on an array of structs, as docs/tutorial.md finds it. Usage: plain [PAGES] */
#include "crawl.h"

static void rank_once(struct page *pages, uint32_t count, const uint32_t *sources) {
    for (uint32_t i = 0; i < count; i++)
        pages[i].share = pages[i].links_out ? pages[i].rank / (float)pages[i].links_out : 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t *from = sources + pages[i].first_in;
        float sum = 0;
        for (uint32_t k = 0; k < pages[i].links_in; k++)
            sum += pages[from[k]].share;
        pages[i].rank = (1 - DAMPING) / (float)count + DAMPING * sum;
    }
}

int main(int argc, char **argv) {
    const uint32_t count = pages_wanted(argc, argv);
    if (!count) {
        fputs("Usage: plain [PAGES]\n", stderr);
        return 2;
    }
    struct page *pages = calloc(count, sizeof *pages);
    uint32_t *sources = calloc(count, LINKS_A_PAGE * sizeof *sources);
    if (!pages || !sources) {
        perror("allocating the pages");
        free(pages);
        free(sources);
        return 1;
    }
    for (uint32_t i = 0; i < count; i++)
        pages[i] = crawled_page(i, count);
    for (size_t link = 0; link < (size_t)count * LINKS_A_PAGE; link++) {
        sources[link] = link_source(link, count);
        pages[sources[link]].links_out++;
    }

    const double start = seconds_now();
    for (int round = 0; round < ROUNDS; round++)
        rank_once(pages, count, sources);
    const double seconds = seconds_now() - start;

    uint32_t best = 0;
    for (uint32_t i = 0; i < count; i++)
        if (pages[i].rank > pages[best].rank)
            best = i;
    print_best(pages[best], seconds);
    free(pages);
    free(sources);
    return 0;
}
