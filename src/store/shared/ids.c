#include "store/shared/ids.h"

#include "base/fork.h"
#include "store/shared/shared.h"

#include <inttypes.h>
#include <stdio.h>

#define CLAIMED_FIRST (UINT32_C(1) << 31)
#define CLAIM_IDS 16
#define CLAIM_TRIES 200

/* A process reserves ids in blocks, which double in size. */
#define IDS_FIRST 4
#define IDS_MOST 256

static tw_status reserve_ids(void *context, catalog *c, tw_error *error)
{
    shared *sh = context;
    int64_t last = 0;
    TRY(catalog_fact(c, FACT_NEXT_SEGMENT, &last, NULL, error));
    if (last + sh->ids_block >= CLAIMED_FIRST) {
        return fail(error, TW_NO_SPACE, "%s: the store has used up its segment ids",
                    sh->s3.address);
    }
    sh->next_id = (uint32_t)last + 1;
    return catalog_set_fact(c, FACT_NEXT_SEGMENT, last + sh->ids_block, (slice){0}, error);
}

static tw_status take_reserved(tw_store *store, uint32_t *id, tw_error *error)
{
    shared *sh = shared_of(store);
    pthread_mutex_lock(&sh->ids_mutex);
    tw_status status = TW_OK;
    if (sh->ids_left == 0) {
        sh->ids_block = (uint32_t)clamp(2 * (uint64_t)sh->ids_block, IDS_FIRST, IDS_MOST);
        status = store_change(store, reserve_ids, sh, error);
        sh->ids_left = status == TW_OK ? sh->ids_block : 0;
    }
    if (status == TW_OK) {
        *id = sh->next_id++;
        sh->ids_left--;
    }
    pthread_mutex_unlock(&sh->ids_mutex);
    return status;
}

/* The rest of the latest claim. It outlasts the handle, since each save opens the store anew. */
static struct {
    pthread_mutex_t mutex;
    uint8_t store[ID_BYTES];
    uint32_t next;
    uint32_t left;
} spare = {PTHREAD_MUTEX_INITIALIZER};

static void forget_spare(void)
{
    spare.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    spare.left = 0;
}

FORK_HOOK(.in_child = forget_spare)

static bool take_spare(const shared *sh, uint32_t *id)
{
    pthread_mutex_lock(&spare.mutex);
    bool has_one = spare.left > 0 && memcmp(spare.store, sh->id, ID_BYTES) == 0;
    if (has_one) {
        *id = spare.next++;
        spare.left--;
    }
    pthread_mutex_unlock(&spare.mutex);
    return has_one;
}

static tw_status claim_block(shared *sh, uint32_t *first, tw_error *error)
{
    for (int i = 0; i < CLAIM_TRIES; i++) {
        uint8_t dice[ID_BYTES];
        char name[PREFIX_NAME_BYTES];
        TRY(random_id(dice, error));
        memcpy(first, dice, sizeof *first);
        /* The last block is left out, as UINT32_MAX is no id. */
        *first = CLAIMED_FIRST + *first % (CLAIMED_FIRST / CLAIM_IDS - 1) * CLAIM_IDS;
        snprintf(name, sizeof name, "ids/%010" PRIu32, *first);
        tw_status status = prefix_create(&sh->s3, name, slice_of(""), &(int64_t){0}, error);
        if (status != TW_CHANGED) {
            return status;
        }
    }
    return fail(error, TW_NO_SPACE, "%s: the store has used up its segment ids", sh->s3.address);
}

static tw_status take_claimed(shared *sh, uint32_t *id, tw_error *error)
{
    if (take_spare(sh, id)) {
        return TW_OK;
    }
    TRY(claim_block(sh, id, error));
    pthread_mutex_lock(&spare.mutex);
    memcpy(spare.store, sh->id, ID_BYTES);
    spare.next = *id + 1;
    spare.left = CLAIM_IDS - 1;
    pthread_mutex_unlock(&spare.mutex);
    return TW_OK;
}

tw_status ids_take(tw_store *store, uint32_t *id, tw_error *error)
{
    shared *sh = shared_of(store);
    TRY(shared_attach(store, error));
    return store->saves || sh->catalog[0] ? take_claimed(sh, id, error)
                                          : take_reserved(store, id, error);
}
