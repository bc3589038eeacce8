#include "store/shared/database.h"

#include "base/clock.h"
#include "base/text.h"
#include "store/catalog/postgres.h"
#include "store/shared/collect.h"
#include "store/shared/marker.h"

#include <stdio.h>

#define CLOCK_READS_PER_GRACE_PERIOD 360
#define TIDY_EVERY_NS (3600 * NS_PER_S)

tw_status database_choose_address(shared *sh, tw_error *error)
{
    const char *given = text_variable("TENSORWELL_CATALOG");
    tw_status status = pq_check_address(given ? given : sh->catalog, error);
    if (status != TW_OK) {
        error_prefix(error, "%s", given ? "TENSORWELL_CATALOG" : sh->s3.address);
    } else if (given) {
        snprintf(sh->catalog, sizeof sh->catalog, "%s", given);
    }
    return status;
}

tw_status database_connect(const tw_store *store, catalog **c, tw_error *error)
{
    const shared *sh = shared_of(store);
    postgres_options options = {sh->catalog, .patience_ns = prefix_patience_ns(&sh->s3),
                                .outage_ns = sh->s3.client->outage_ns};
    memcpy(options.store_id, sh->id, sizeof sh->id);
    return postgres_open(&options, c, error);
}

tw_status database_prepare(tw_store *store, attempts *tries, tw_error *error)
{
    tries->started_ns = tries->started_ns ? tries->started_ns : monotonic_ns();
    tries->again = false;
    return shared_attach(store, error);
}

tw_status database_commit(tw_store *store, catalog *c, tw_status status, attempts *tries,
                          tw_error *error)
{
    int64_t sent_ns = monotonic_ns();
    TRY(postgres_commit(c, status, &tries->again, error));
    return tries->again ? shared_back_off(store, tries, monotonic_ns() - sent_ns, error) : TW_OK;
}

static tw_status refresh(tw_store *store, size_t expected, tw_error *error)
{
    shared *sh = shared_of(store);
    int64_t now_ns = monotonic_ns();
    int64_t every_ns = sh->grace_period_s * (NS_PER_S / CLOCK_READS_PER_GRACE_PERIOD);
    TRY(shared_attach(store, error));
    /* Opening the store has just read it. */
    if (sh->clock_read_ns == 0) {
        sh->clock_read_ns = now_ns;
    } else if (now_ns - sh->clock_read_ns > MAX(every_ns, NS_PER_S / 4)) {
        TRY(marker_read_clock(sh, error));
        sh->clock_read_ns = now_ns;
    }
    catalog *c = NULL;
    TRY(store_begin_unsynced(store, false, &c, error));
    return store_end(store, c, shared_read_keys(sh, c, error), error);
}

tw_status database_sync(tw_store *store, int64_t since_ns, tw_error *error)
{
    return shared_sync(store, since_ns, refresh, 0, error);
}

bool database_is_synced(const tw_store *store, int64_t since_ns)
{
    return shared_of(store)->synced_ns >= since_ns;
}

/* There is no replica that could be replaced, or thrown away. */
bool database_is_current(const tw_store *store, const catalog *c, bool filled)
{
    return true;
}

void database_discard(const tw_store *store, const catalog *c)
{
}

tw_status database_tend(tw_store *store, task *t, tw_error *error)
{
    shared *sh = shared_of(store);
    /* A server has just started, as may a thousand others, or it has done this lately. */
    int64_t now_ns = monotonic_ns();
    if (sh->tidied_ns ? now_ns - sh->tidied_ns < TIDY_EVERY_NS : store->commits_often) {
        sh->tidied_ns = sh->tidied_ns ? sh->tidied_ns : now_ns;
        return TW_OK;
    }
    sh->tidied_ns = now_ns;
    catalog *c = NULL;
    TRY(store_borrow(store, &c, error));
    tw_status status = postgres_tidy(c, error);
    store_return(store, c);
    return status;
}

tw_status database_take_turn(tw_store *store, turn_state *seen, tw_error *error)
{
    TRY(store_sync(store, error));
    return collect_take_turn(store, seen, error);
}
