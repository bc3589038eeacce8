#include "source/s3_dataset.h"

static tw_status open_bucket(remote_place *p, const dataset_request *request, tw_error *error)
{
    TRY(s3_open(request->address, &p->client, &p->key, error));
    const s3_client *c = p->client;
    if (!c->bucket[0] || (request->one_object && p->key.size == 0)) {
        return fail(error, TW_INVALID, "%s: expected an address like s3://bucket/key",
                    request->address);
    }
    buffer_printf(&p->label, "s3://%s/", c->bucket);
    buffer_printf(&p->identity, "%s%c%s%c", c->url ? c->url : "", 0, c->bucket, 0);
    return TW_OK;
}

static void close_bucket(remote_place *p)
{
    s3_close(p->client);
}

static tw_status list(const remote_access *a, slice prefix, bool by_folder, s3_visit_fn *visit,
                      void *context, tw_error *error)
{
    return s3_list(a->session, prefix, by_folder, visit, context, error);
}

static const remote_kind s3_kind = {
    .name = "s3",
    .offers_rdma = true,
    .open = open_bucket,
    .close = close_bucket,
    .list = list,
    .find = remote_find_by_session,
    .fetch = remote_fetch_by_session,
};

tw_status s3_dataset_reopen(dataset *d, const dataset_request *request, cursor *root,
                            tw_error *error)
{
    TRY(remote_reopen(&s3_kind, d, request, root, error));
    d->reads_in_bulk = s3_dataset_client(d)->is_tensorwell;
    return TW_OK;
}

tw_status s3_dataset_open(dataset *d, const dataset_request *request, tw_error *error)
{
    return s3_dataset_reopen(d, request, NULL, error);
}

s3_client *s3_dataset_client(const dataset *d)
{
    return remote_place_of(d)->client;
}
