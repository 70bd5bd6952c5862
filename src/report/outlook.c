#include "report/outlook.h"

#include <math.h>

#include "base/arith.h"

enum { WHOLE = 0, ROUGH = 4, MOST_PARTS_SHOWN = 8, NAME_BYTES = 70, SHORT_RUN_STEPS = 20 };

static const double LEAST_SHOWN = 0.01; /* of a placement */

static const struct {
    const char *key;
    const char *title;
} policies[MBD_POLICY_END] = {
    [MBD_POLICY_PLANNER] = {"planner", "membound tier"},
    [MBD_POLICY_COUNTS] = {"counts", "access counts"},
    [MBD_POLICY_FIRST_TOUCH] = {"first_touch", "first touch"},
    [MBD_POLICY_BEST] = {"best", "best possible"},
};

static bool has_policy(const mbd_what_if *what_if, mbd_policy policy) {
    return what_if->count && !isnan(what_if->predictions[0].slowdowns[policy]);
}

static void say_basis(const mbd_analysis *analysis, const mbd_what_if *what_if, mbd_words *words) {
    mbd_say(words, "%s",
            what_if->of_run_time
                ? "These are predictions, and likely high: cache hits are slowed like misses."
                : "These are predictions for the sampled accesses. The program slows by less, "
                  "since its waits overlap and it has other work.");
    mbd_say(words, " They leave out bandwidth, the kernel's accesses and the time to move data.");
    if (!has_policy(what_if, MBD_POLICY_PLANNER)) {
        mbd_say(words, " The samples have no times, so no policy that follows them can be shown.");
        return;
    }
    mbd_say(words, " Data starts where first touch puts it, and may move every %s in blocks of %s.",
            mbd_time_word(what_if->step_seconds).text,
            mbd_size_word((double)what_if->block_bytes).text);
    if ((double)(analysis->ended - analysis->began) < SHORT_RUN_STEPS * 1e9)
        mbd_say(words, " In so short a run, much of the time is gone before it has.");
    if (!has_policy(what_if, MBD_POLICY_COUNTS))
        mbd_say(words, " A timer cannot count accesses, so ranking by counts is not shown.");
}

mbd_status mbd_outlook_make(const mbd_analysis *analysis, const mbd_report_options *options,
                            mbd_outlook *outlook, mbd_error *error) {
    *outlook = (mbd_outlook){0};
    mbd_planner_options planning = MBD_PLANNER_OPTIONS_INIT;
    planning.fast_bytes = options->fast_bytes;
    planning.fast_ns = options->fast_ns == 0 ? planning.fast_ns : options->fast_ns;
    planning.slow_ns = options->slow_ns;
    const mbd_what_if *what_if = &outlook->what_if;
    MBD_TRY(mbd_predict_slowdowns(analysis, &planning, &outlook->what_if, error));
    if (what_if->refusal) {
        mbd_say(&outlook->basis, "No slowdown is predicted%s. %s",
                options->fast_bytes ? ", and no placement is planned" : "", what_if->refusal);
        return MBD_OK;
    }
    mbd_say(&outlook->title, "Predicted %s, if fast memory takes %g ns and slow memory %g ns",
            what_if->of_run_time ? "slowdown" : "rise in latency", what_if->fast_ns,
            what_if->slow_ns);
    say_basis(analysis, what_if, &outlook->basis);
    outlook->fast_bytes = options->fast_bytes;
    return outlook->fast_bytes
               ? mbd_plan_placement(analysis, outlook->fast_bytes, &outlook->placement, error)
               : MBD_OK;
}

/* JSON */

static void put_what_if(mbd_json_stream *json, const mbd_outlook *outlook) {
    const mbd_what_if *what_if = &outlook->what_if;
    mbd_json_open(json, "what_if", '{');
    mbd_json_text(json, "basis", outlook->basis.text);
    mbd_json_real(json, "fast_ns", what_if->fast_ns, 7);
    mbd_json_real(json, "slow_ns", what_if->slow_ns, 7);
    mbd_json_text(json, "slowdown_of", what_if->of_run_time ? "run_time" : "latency");
    mbd_json_real(json, "block_bytes", what_if->count ? (double)what_if->block_bytes : NAN, WHOLE);
    mbd_json_real(json, "step_ns", what_if->count ? 1e9 * what_if->step_seconds : NAN, WHOLE);
    mbd_json_open(json, "predicted", '[');
    for (size_t i = 0; i < what_if->count; i++) {
        const mbd_prediction *prediction = &what_if->predictions[i];
        mbd_json_open(json, NULL, '{');
        mbd_json_integer(json, "fast_bytes", prediction->fast_bytes);
        for (mbd_policy policy = 0; policy < MBD_POLICY_END; policy++)
            mbd_json_real(json, policies[policy].key, prediction->slowdowns[policy], ROUGH);
        mbd_json_integer(json, "moved_bytes", prediction->moved_bytes);
        mbd_json_close(json, '}');
    }
    mbd_json_close(json, ']');
    if (json->for_page) {
        mbd_json_text(json, "title", outlook->title.text);
        mbd_json_integer(json, "asked_bytes", outlook->fast_bytes);
        mbd_json_open(json, "policies", '{');
        for (mbd_policy policy = 0; policy < MBD_POLICY_END; policy++)
            if (has_policy(what_if, policy))
                mbd_json_text(json, policies[policy].key, policies[policy].title);
        mbd_json_close(json, '}');
    }
    mbd_json_close(json, '}');
}

static void put_placement(mbd_json_stream *json, const mbd_analysis *analysis,
                          const mbd_outlook *outlook) {
    const mbd_placement *placement = &outlook->placement;
    mbd_json_open(json, "placement", '{');
    mbd_json_integer(json, "fast_bytes", outlook->fast_bytes);
    mbd_json_real(json, "bytes", placement->bytes, WHOLE);
    mbd_json_real(json, "cost_share", placement->cost_share, ROUGH);
    mbd_json_open(json, "parts", '[');
    for (size_t i = 0; i < placement->count; i++) {
        const mbd_placed *part = &placement->parts[i];
        mbd_json_open(json, NULL, '{');
        mbd_json_integer(json, "object", (uint64_t)(part->range->object - analysis->objects));
        mbd_json_address(json, "start", part->start);
        mbd_json_address(json, "end", part->end);
        mbd_json_close(json, '}');
    }
    mbd_json_close(json, ']');
    mbd_json_close(json, '}');
}

void mbd_json_outlook(mbd_json_stream *json, const mbd_analysis *analysis,
                      const mbd_outlook *outlook) {
    put_what_if(json, outlook);
    if (outlook->fast_bytes && !json->for_page)
        put_placement(json, analysis, outlook);
    else
        mbd_json_null(json, "placement");
}

/* Text */

static bool is_shown(const mbd_outlook *outlook, uint64_t bytes) {
    const uint64_t peak = outlook->what_if.peak_bytes;
    return bytes == peak / 8 || bytes == peak / 4 || bytes == peak / 2 || bytes == peak * 3 / 4 ||
           (bytes && bytes == outlook->fast_bytes);
}

void mbd_write_predictions(const mbd_outlook *outlook, FILE *out) {
    const mbd_what_if *what_if = &outlook->what_if;
    fprintf(out, "\n%s\n%16s", outlook->title.text, "fast memory");
    for (mbd_policy policy = 0; policy < MBD_POLICY_END; policy++)
        if (has_policy(what_if, policy))
            fprintf(out, " %15s", policies[policy].title);
    for (size_t i = 0; i < what_if->count; i++) {
        const mbd_prediction *prediction = &what_if->predictions[i];
        if (!is_shown(outlook, prediction->fast_bytes))
            continue;
        const double bytes = (double)prediction->fast_bytes;
        fprintf(out, "\n%5.0f%% %9s", 100 * bytes / (double)what_if->peak_bytes,
                mbd_size_word(bytes).text);
        for (mbd_policy policy = 0; policy < MBD_POLICY_END; policy++) {
            const double percent = 100 * prediction->slowdowns[policy];
            if (has_policy(what_if, policy))
                fprintf(out, " %14.*f%%", percent < 9.95, percent);
        }
    }
    fputc('\n', out);
}

typedef struct object_share {
    const mbd_object *object;
    double bytes;
} object_share;

/* Sums the parts of one object, which are consecutive, and steps past them. */
static object_share next_object(const mbd_placement *placement, size_t *at) {
    object_share sum = {placement->parts[*at].range->object, 0};
    for (; *at < placement->count && placement->parts[*at].range->object == sum.object; ++*at) {
        const mbd_placed *part = &placement->parts[*at];
        sum.bytes +=
            part->range->resident_bytes * (double)(part->end - part->start) / part->range->bytes;
    }
    return sum;
}

void mbd_write_placement(const mbd_outlook *outlook, FILE *out) {
    const mbd_placement *placement = &outlook->placement;
    object_share largest[MOST_PARTS_SHOWN + 1];
    size_t objects = 0;
    for (size_t next = 0; next < placement->count; objects++) {
        const object_share share = next_object(placement, &next);
        size_t at = (size_t)mbd_min((int64_t)objects, MOST_PARTS_SHOWN);
        for (; at && largest[at - 1].bytes < share.bytes; at--)
            largest[at] = largest[at - 1];
        largest[at] = share;
    }
    fprintf(out, "\nWhat to keep in %s of fast memory for the whole run, with %s of the cost\n",
            mbd_size_word((double)outlook->fast_bytes).text,
            mbd_share_word(placement->cost_share).text);
    size_t shown = 0;
    for (; shown < objects && shown < MOST_PARTS_SHOWN &&
           (!shown || largest[shown].bytes >= LEAST_SHOWN * placement->bytes);
         shown++)
        fprintf(out, "%16s  of %s\n", mbd_size_word(largest[shown].bytes).text,
                mbd_object_title(largest[shown].object, NAME_BYTES).text);
    if (objects > shown)
        fprintf(out, "%18sand parts of %zu more; --json lists every address\n", "",
                objects - shown);
}
