/* plain.c through a generated header, whose layout is chosen outside. Usage: laid_out [PAGES] */
#include "crawl.h"
#include "web.h"

static void rank_once(web *v, uint32_t count, const uint32_t *sources) {
    MBD_EACH_INDEPENDENT(web, v, i, {
        const uint32_t out = web_get_links_out(v, i);
        web_set_share(v, i, out ? web_get_rank(v, i) / (float)out : 0);
    });
    MBD_EACH(web, v, i, {
        const uint32_t *from = sources + web_get_first_in(v, i);
        float sum = 0;
        for (uint32_t k = 0; k < web_get_links_in(v, i); k++)
            sum += web_get_share(v, web_index(v, from[k]));
        web_set_rank(v, i, (1 - DAMPING) / (float)count + DAMPING * sum);
    });
}

int main(int argc, char **argv) {
    const uint32_t count = pages_wanted(argc, argv);
    if (!count) {
        fputs("Usage: laid_out [PAGES]\n", stderr);
        return 2;
    }
    web v;
    uint32_t *sources = calloc(count, LINKS_A_PAGE * sizeof *sources);
    if (!sources || !web_alloc(&v, count)) {
        perror("allocating the pages");
        free(sources);
        return 1;
    }
    for (uint32_t i = 0; i < count; i++)
        web_set(&v, web_index(&v, i), crawled_page(i, count));
    for (size_t link = 0; link < (size_t)count * LINKS_A_PAGE; link++) {
        sources[link] = link_source(link, count);
        const web_at source = web_index(&v, sources[link]);
        web_set_links_out(&v, source, web_get_links_out(&v, source) + 1);
    }

    const double start = seconds_now();
    for (int round = 0; round < ROUNDS; round++)
        rank_once(&v, count, sources);
    const double seconds = seconds_now() - start;

    web_at best = web_index(&v, 0);
    MBD_EACH(web, &v, i, {
        if (web_get_rank(&v, i) > web_get_rank(&v, best))
            best = i;
    });
    print_best(web_get(&v, best), seconds);
    web_free(&v);
    free(sources);
    return 0;
}
