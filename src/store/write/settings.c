#include "store/write/settings.h"

#include "store/catalog/ledger.h"
#include "store/catalog/system.h"
#include "store/format/lifecycle.h"

static tw_status set_versioning(catalog *c, const bucket_info *bucket, uint64_t versioning,
                                tw_error *error)
{
    ledger *l = NULL;
    TRY(ledger_open(c, bucket, &l, error));
    l->rules.versioning = versioning;
    return ledger_save_rules(c, error);
}

tw_status transaction_set_versioning(transaction *t, const bucket_info *bucket, uint64_t versioning,
                                     tw_error *error)
{
    TRY(transaction_check(t, false, error));
    return transaction_guard(t, set_versioning(t->catalog, bucket, versioning, error), error);
}

tw_status transaction_set_lifecycle(transaction *t, const bucket_info *bucket, slice rules,
                                    tw_error *error)
{
    char text[SYSTEM_KEY_BYTES];
    slice key = setting_key(text, bucket, LIFECYCLE_SETTING);
    TRY(transaction_check(t, false, error));
    tw_status status = rules.size > 0
                           ? system_put(t->catalog, key, &(object_facts){.metadata = rules}, error)
                           : system_delete(t->catalog, key, error);
    return transaction_guard(t, status, error);
}

typedef struct quota_change {
    slice bucket;
    uint64_t bytes;
} quota_change;

static tw_status set_quota(void *context, transaction *t, tw_error *error)
{
    const quota_change *change = context;
    bucket_info bucket;
    ledger *l = NULL;
    TRY(catalog_bucket(t->catalog, change->bucket, &bucket, error));
    TRY(ledger_open(t->catalog, &bucket, &l, error));
    l->rules.quota = change->bytes;
    return ledger_save_rules(t->catalog, error);
}

tw_status store_set_quota(tw_store *store, slice bucket, uint64_t bytes, tw_error *error)
{
    TRY(bucket_name_check(bucket, error));
    TRY(store_check_writable(store, error));
    TRY(store_sync(store, error));
    return transaction_run(store, set_quota, &(quota_change){bucket, bytes}, error);
}
