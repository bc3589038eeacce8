#include "feed/tokens/progress.h"

#include "feed/order/schedule.h"
#include "feed/tokens/saved.h"

#include <stdlib.h>

#define STAGES_MAX 10000

/* So that a token's place in all passes fits 64 bits. */
#define TOKENS_MAX 0x1p62

/* A source this small is shuffled exactly, and every rank reads all of it. */
#define ONE_WINDOW_BYTES (32 * MIB)

/* A rank also reads what its stretch shares with its neighbours': a window, and the start of some
 * chains. These keep that a small part of its work. */
#define RANK_WINDOWS_MIN 16
#define RANK_CHAIN_SETS_MIN 4

/* Goes through an epoch's stages. */
typedef struct replay {
    progress *progress;
    const token_plan *plan;
    uint32_t world_size; /* of the latest shares, or 0 */
    uint64_t *taken;     /* in those: for each source, by each rank */
    double tokens;
    saved_stage stage;
} replay;

static pass_shape choose_shape(const token_plan *plan, const supply *s, uint32_t world_size)
{
    uint64_t blocks = s->passes.block_count;
    uint64_t chains = s->passes.chain_count;
    uint64_t bytes = s->corpus.count * s->corpus.mean_bytes;
    if (!s->in_windows || bytes <= MIN(ONE_WINDOW_BYTES, plan->window_bytes)) {
        return (pass_shape){(uint32_t)blocks, 1};
    }
    uint64_t window = plan->window_bytes / divide_up(bytes, blocks);
    if (!plan->shuffles) {
        window = MIN(window, OPEN_CHAINS_MAX / 2);
    }
    if (world_size > 1) {
        window = MIN(window, blocks / world_size / RANK_WINDOWS_MIN);
        chains /= (uint64_t)world_size * RANK_CHAIN_SETS_MIN;
    }
    return (pass_shape){(uint32_t)clamp(window, 1, blocks),
                        (uint32_t)clamp(chains, 1, OPEN_CHAINS_MAX)};
}

static uint64_t *taken_of(const replay *r, size_t source)
{
    return r->taken + source * r->world_size;
}

static tw_status add_share(const replay *r, size_t source, uint32_t world_size, tw_error *error)
{
    const supply *s = &r->plan->supplies[source];
    buffer *shares = &r->progress->starts[source].shares;
    share *next = BUFFER_PUSH(shares, share);
    if (!next) {
        return fail_memory(error);
    }
    *next =
        (share){s->items, s->in_windows, s->ops->is_stream || plan_repeats(r->plan, 1), world_size};
    return r->world_size ? share_after(next - 1, taken_of(r, source), world_size, next, error)
                         : TW_OK;
}

static tw_status change_ranks(replay *r, uint32_t world_size, tw_error *error)
{
    if (world_size == r->world_size) {
        return TW_OK;
    }
    for (size_t i = 0; i < r->progress->count; i++) {
        TRY(add_share(r, i, world_size, error));
    }
    free(r->taken);
    r->taken = calloc(MAX(r->progress->count, 1) * world_size, sizeof *r->taken);
    r->world_size = world_size;
    return r->taken ? TW_OK : fail_memory(error);
}

/* How many of a rank's first rows in the stage come from each of the stage's sources. */
static void count_rows(const saved_stage *stage, uint32_t rank, uint64_t row_count,
                       uint64_t *counts)
{
    uint64_t before[MIX_SOURCES_MAX];
    uint64_t first = first_turn(rank, stage->batch_size);
    schedule_count(stage->periods, stage->count, first, before);
    schedule_count(stage->periods, stage->count, first + row_count, counts);
    for (size_t i = 0; i < stage->count; i++) {
        counts[i] -= before[i];
    }
}

static bool read_taken(const replay *r, size_t source)
{
    const json_t *list = json_object_get(r->stage.taken, r->plan->supplies[source].name);
    bool sound = !list || json_array_size(list) == r->world_size;
    for (uint32_t rank = 0; sound && list && rank < r->world_size; rank++) {
        json_int_t count = json_integer_value(json_array_get(list, rank));
        sound = count >= 0 && count <= SAVED_COUNT_MAX;
        taken_of(r, source)[rank] = (uint64_t)count;
    }
    return sound;
}

static tw_status replay_stage(replay *r, json_t *json, tw_error *error)
{
    saved_stage *stage = &r->stage;
    TRY(saved_read_stage(r->plan, json, stage, error));
    TRY(change_ranks(r, stage->world_size, error));
    r->tokens += (double)stage->rows * stage->world_size * r->plan->tokens.length;
    bool sound = r->tokens < TOKENS_MAX;
    for (uint32_t rank = 0; rank < stage->world_size; rank++) {
        uint64_t counts[MIX_SOURCES_MAX];
        count_rows(stage, rank, stage->rows, counts);
        for (size_t i = 0; i < stage->count; i++) {
            bool is_stream = r->plan->supplies[stage->sources[i]].ops->is_stream;
            taken_of(r, stage->sources[i])[rank] += is_stream ? 0 : counts[i];
        }
    }
    for (size_t i = 0; i < r->progress->count; i++) {
        sound &= !r->plan->supplies[i].ops->is_stream || read_taken(r, i);
    }
    return sound ? TW_OK : fail_damaged_state(error);
}

/* ---- Streams ---- */

static json_t *state_of_rank(json_t *states, uint32_t rank)
{
    for (size_t i = 0, count = json_array_size(states); i < count; i++) {
        /* Lists are usually in the order of the ranks. */
        json_t *state = json_array_get(states, (i + rank) % count);
        const json_t *its = json_object_get(state, "rank");
        if (json_is_integer(its) && json_integer_value(its) == rank) {
            return state;
        }
    }
    return NULL;
}

static tw_status fail_rank_missing(const replay *r, uint32_t rank, tw_error *error)
{
    return fail(error, TW_INVALID,
                "text that is tokenised on the fly has a state on each rank, and that of rank %u "
                "of %u is missing; load the list of all ranks' states",
                rank, r->world_size);
}

/* Gives this rank its part of what the old ranks had begun. Ranks share a group's rows if there are
 * more ranks than groups. */
static void inherit(const progress *p, const supply *s, const buffer *begun, buffer *inherited)
{
    size_t count = BUFFER_COUNT(*begun, begun_work);
    uint64_t sharers = s->ops->leaves_room && count > 0 ? divide_up(p->world_size, count) : 1;
    for (uint64_t i = p->rank; i < count * sharers; i += p->world_size) {
        begun_work work = BUFFER_ITEMS(*begun, begun_work)[i / sharers];
        work.next = MIN(work.next + i % sharers * work.stride, (uint64_t)SAVED_COUNT_MAX);
        work.stride = MIN(work.stride * sharers, UINT32_MAX);
        buffer_append(inherited, &work, sizeof work);
    }
}

/* Collects one stream's cursors from all ranks, and notes their counts in the last stage. */
static tw_status merge_stream(replay *r, size_t source, json_t *states, json_t *taken,
                              buffer *begun, tw_error *error)
{
    const supply *s = &r->plan->supplies[source];
    supply_start *start = &r->progress->starts[source];
    json_t *counts = json_array();
    int failed = json_object_set_new(taken, s->name, counts);
    for (uint32_t rank = 0; !failed && rank < r->world_size; rank++) {
        json_t *state = state_of_rank(states, rank);
        if (!state) {
            return fail_rank_missing(r, rank, error);
        }
        uint64_t *count = &taken_of(r, source)[rank];
        TRY(saved_read_stream(state, s, start, count, begun, error));
        failed = json_array_append_new(counts, json_integer((json_int_t)*count));
    }
    inherit(r->progress, s, begun, &start->inherited);
    return failed || start->inherited.failed ? fail_memory(error) : TW_OK;
}

static tw_status resume_stream(replay *r, size_t source, json_t *states, tw_error *error)
{
    progress *p = r->progress;
    if (r->world_size == p->world_size) {
        json_t *own = state_of_rank(states, p->rank);
        return own ? saved_read_stream(own, &r->plan->supplies[source], &p->starts[source],
                                       &taken_of(r, source)[p->rank], &p->starts[source].inherited,
                                       error)
                   : fail_rank_missing(r, p->rank, error);
    }
    json_t *last = json_array_get(p->stages, json_array_size(p->stages) - 1);
    if (!json_is_object(json_object_get(last, "taken")) &&
        json_object_set_new(last, "taken", json_object()) != 0) {
        return fail_memory(error);
    }
    buffer begun = {0};
    tw_status status =
        merge_stream(r, source, states, json_object_get(last, "taken"), &begun, error);
    buffer_free(&begun);
    return status;
}

/* ---- The current stage ---- */

static tw_status replay_states(replay *r, json_t *states, tw_error *error)
{
    progress *p = r->progress;
    json_t *first = json_array_get(states, 0);
    TRY(saved_check(r->plan, first, p->starts, error));
    p->epoch = (uint64_t)json_integer_value(json_object_get(first, "epoch"));
    json_t *stages = json_object_get(first, "stages");
    if (json_array_size(stages) > STAGES_MAX) {
        return fail(error, TW_INVALID,
                    "an epoch can change its ranks, batch size or weights %d times", STAGES_MAX);
    }
    for (size_t i = 0; i < json_array_size(stages); i++) {
        TRY(replay_stage(r, json_array_get(stages, i), error));
        if (json_array_append_new(p->stages, json_deep_copy(json_array_get(stages, i))) != 0) {
            return fail_memory(error);
        }
    }
    bool has_cursors = json_object_get(first, "streams");
    for (size_t i = 0; has_cursors && i < p->count; i++) {
        if (r->plan->supplies[i].ops->is_stream) {
            TRY(r->world_size ? resume_stream(r, i, states, error) : fail_damaged_state(error));
        }
    }
    return TW_OK;
}

/* The last stage goes on if nothing has changed. */
static tw_status enter_stage(replay *r, tw_error *error)
{
    progress *p = r->progress;
    size_t count = json_array_size(p->stages);
    json_t *ours = saved_make_stage(r->plan, p->world_size, r->stage.rows);
    if (count > 0 && json_equal(ours, json_array_get(p->stages, count - 1))) {
        p->rows = r->stage.rows;
        json_array_remove(p->stages, count - 1);
    }
    tw_status status =
        ours ? saved_read_stage(r->plan, ours, &r->stage, error) : fail_memory(error);
    json_decref(ours);
    return status;
}

/* Whether no rank runs out of a source's rows, if each takes so many more. */
static bool has_rows(const replay *r, uint64_t more)
{
    const progress *p = r->progress;
    for (uint32_t rank = 0; rank < p->world_size; rank++) {
        uint64_t now[MIX_SOURCES_MAX];
        uint64_t then[MIX_SOURCES_MAX];
        count_rows(&r->stage, rank, p->rows, now);
        count_rows(&r->stage, rank, p->rows + more, then);
        for (size_t i = 0; i < p->count; i++) {
            if (!r->plan->supplies[i].ops->is_stream && then[i] > now[i] &&
                taken_of(r, i)[rank] + then[i] - now[i] >
                    share_unread(start_share(&p->starts[i])) / p->world_size) {
                return false;
            }
        }
    }
    return true;
}

static uint64_t rows_left_in_mix(const replay *r)
{
    uint64_t low = 0;
    uint64_t high = (uint64_t)SAVED_COUNT_MAX;
    if (has_rows(r, high)) {
        return TW_ENDLESS;
    }
    while (high - low > 1) {
        *(has_rows(r, (low + high) / 2) ? &low : &high) = (low + high) / 2;
    }
    return low;
}

/* How many more rows each rank gets. A stream may end sooner. */
static uint64_t rows_left(const replay *r)
{
    const progress *p = r->progress;
    const token_plan *plan = r->plan;
    if (plan->weights.is_mix) {
        return plan->mix_ends ? rows_left_in_mix(r) : TW_ENDLESS;
    }
    if (plan->has_streams) {
        return TW_ENDLESS;
    }
    uint64_t unread = share_unread(start_share(p->starts));
    uint64_t each = plan->drop_last ? unread / p->world_size : divide_up(unread, p->world_size);
    return each - MIN(each, r->taken[p->rank]);
}

static tw_status replay_all(replay *r, json_t *states, tw_error *error)
{
    progress *p = r->progress;
    for (size_t i = 0; i < p->count; i++) {
        p->starts[i].shape = choose_shape(r->plan, &r->plan->supplies[i], p->world_size);
    }
    if (states) {
        TRY(replay_states(r, states, error));
    }
    TRY(change_ranks(r, p->world_size, error));
    TRY(enter_stage(r, error));
    for (size_t i = 0; i < p->count; i++) {
        p->cursors[i].taken = taken_of(r, i)[p->rank];
    }
    uint64_t left = rows_left(r);
    uint64_t unit = r->plan->drop_last ? r->plan->batch_size : 1;
    p->end_rows = left == TW_ENDLESS ? left : p->rows + align_down(left, unit);
    return TW_OK;
}

tw_status progress_open(progress *p, const token_plan *plan, uint64_t epoch, json_t *states,
                        uint32_t rank, uint32_t world_size, tw_error *error)
{
    size_t count = plan->weights.count;
    *p = (progress){epoch,
                    rank,
                    world_size,
                    json_array(),
                    .starts = calloc(count, sizeof *p->starts),
                    .cursors = calloc(count, sizeof *p->cursors)};
    replay *r = calloc(1, sizeof *r);
    tw_status status = r && p->stages && p->starts && p->cursors ? TW_OK : fail_memory(error);
    if (status == TW_OK) {
        p->count = count;
        r->progress = p;
        r->plan = plan;
        status = replay_all(r, states, error);
        free(r->taken);
    }
    free(r);
    if (status != TW_OK) {
        progress_free(p);
    }
    return status;
}

void progress_free(progress *p)
{
    for (supply_start *start = p->starts; p->count > 0; p->count--, start++) {
        for (size_t i = 0; i < BUFFER_COUNT(start->shares, share); i++) {
            share_free(&BUFFER_ITEMS(start->shares, share)[i]);
        }
        buffer_free(&start->shares);
        buffer_free(&start->inherited);
    }
    json_decref(p->stages);
    free(p->starts);
    free(p->cursors);
    *p = (progress){0};
}
