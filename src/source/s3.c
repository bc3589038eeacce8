/* S3 buckets as a source. */
#include "s3/client/change.h"
#include "source/kind.h"
#include "source/s3_dataset.h"
#include "store/format/url.h"

static tw_status list_keys(source_context *c, s3_client *client, slice prefix, source_listing *l,
                           tw_error *error)
{
    char folder[KEY_MAX_BYTES + 1];
    if (l->is_folder) {
        TRY(key_check(prefix, error));
        if (!client->bucket[0]) {
            return fail(error, TW_INVALID, "expected an address like s3://bucket/prefix");
        }
        prefix = key_as_folder(prefix, folder);
    }
    l->bucket = slice_of(client->bucket);
    l->prefix_size = prefix.size;
    s3_session *session = NULL;
    TRY(session_open(client, l->by_folder ? 1 : S3_LISTING_CONNECTIONS, c->stop, &session, error));
    tw_status status = s3_list(session, prefix, l->by_folder, l->visit, l->context, error);
    session_close(session);
    return status;
}

static tw_status list(source_context *c, const char *address, source_listing *l, tw_error *error)
{
    s3_client *client = NULL;
    slice prefix;
    TRY(s3_open(address, &client, &prefix, error));
    tw_status status = list_keys(c, client, prefix, l, error);
    s3_close(client);
    return source_blame(status, l->is_folder ? "cannot list " : "", address, error);
}

static tw_status write_object(source_context *c, const char *address, const source_payload *payload,
                              tw_error *error)
{
    s3_client *client = NULL;
    slice key;
    TRY(s3_open_object(address, &client, &key, error));
    tw_status status = payload->to_s3(payload->context, client, key, error);
    s3_close(client);
    return source_blame(status, "", address, error);
}

static tw_status remove_object(source_context *c, const char *address, tw_error *error)
{
    s3_client *client = NULL;
    s3_session *session = NULL;
    slice key;
    TRY(s3_open_object(address, &client, &key, error));
    tw_status status = session_open(client, 1, c->stop, &session, error);
    if (status == TW_OK) {
        status = s3_delete(session, key, error);
    }
    session_close(session);
    s3_close(client);
    return source_blame(status, "cannot remove ", address, error);
}

const source_ops s3_source = {
    .prefix = "s3://",
    .is_remote = true,
    .open = s3_dataset_open,
    .reopen = s3_dataset_reopen,
    .list = list,
    .write = write_object,
    .remove = remove_object,
};
