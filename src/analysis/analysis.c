#include "analysis/study.h"
#include "base/options.h"

struct mbd_analyser {
    mbd_census census;
    mbd_study study;
};

mbd_status mbd_analyser_create(mbd_analyser **analyser, mbd_error *error) {
    MBD_REQUIRE(analyser, error);
    *analyser = calloc(1, sizeof **analyser);
    if (!*analyser)
        return MBD_FAIL_MEMORY(error, sizeof **analyser);
    const mbd_status status = mbd_census_start(&(*analyser)->census, error);
    if (status != MBD_OK) {
        mbd_analyser_destroy(*analyser);
        *analyser = NULL;
    }
    return status;
}

mbd_sink mbd_analyser_sink(mbd_analyser *analyser) {
    return mbd_census_sink(&analyser->census);
}

static int costliest_first(const void *first, const void *second) {
    const mbd_range *a = *(const mbd_range *const *)first;
    const mbd_range *b = *(const mbd_range *const *)second;
    if (a->use.cost != b->use.cost)
        return MBD_ORDER(b->use.cost, a->use.cost);
    return a->bytes != b->bytes ? MBD_ORDER(b->bytes, a->bytes) : MBD_ORDER(a, b);
}

static mbd_status rank_ranges(mbd_study *study, mbd_error *error) {
    MBD_RESERVE(study->ranked, study->ranges.count, error);
    for (size_t i = 0; i < study->ranges.count; i++)
        study->ranked.items[study->ranked.count++] = &study->ranges.items[i];
    qsort(study->ranked.items, study->ranked.count, sizeof(const mbd_range *), costliest_first);
    return MBD_OK;
}

mbd_status mbd_analyser_finish(mbd_analyser *analyser, const mbd_analysis **analysis,
                               mbd_error *error) {
    MBD_REQUIRE(analyser, error);
    MBD_REQUIRE(analysis, error);
    mbd_census *census = &analyser->census;
    mbd_study *study = &analyser->study;
    MBD_TRY(mbd_census_check_open(census, error));
    mbd_census_close(census);
    study->census = census;
    /* No list is NULL, so that a loop may add its count to it. */
    MBD_RESERVE(study->objects, 1, error);
    MBD_RESERVE(study->curve, 1, error);
    MBD_TRY(mbd_study_ranges(study, error));
    MBD_TRY(rank_ranges(study, error));
    MBD_TRY(mbd_study_details(study, error));
    MBD_TRY(mbd_study_tiering(study, error));

    mbd_analysis *result = &study->analysis;
    result->source = census->source;
    result->began = census->timeline.first;
    result->ended = census->timeline.last;
    result->active_share = mbd_timeline_active_share(&census->timeline);
    result->object_count = study->objects.count;
    result->objects = study->objects.items;
    result->range_count = study->ranges.count;
    result->ranges = study->ranges.items;
    result->ranked = study->ranked.items;
    result->curve_count = study->curve.count;
    result->curve = study->curve.items;
    result->kept_count = census->kept_count;
    result->kept = study->kept;
    *analysis = result;
    return MBD_OK;
}

void mbd_analyser_destroy(mbd_analyser *analyser) {
    if (!analyser)
        return;
    mbd_study *study = &analyser->study;
    for (size_t i = 0; i < study->details.count; i++)
        free(study->details.items[i].threads);
    free(study->objects.items);
    free(study->ranges.items);
    free(study->ranked.items);
    free(study->curve.items);
    if (study->kept_pages)
        mbd_owner_release(&study->kept_pages->owner);
    free(study->details.items);
    free(study->range_of.items);
    mbd_census_free(&analyser->census);
    free(analyser);
}
