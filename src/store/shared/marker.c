/* The marker is the object that makes a prefix a store. A probe shows that the S3 back end refuses
 * to create an object twice, which the marker and the log rest on. */
#include "store/shared/marker.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/text.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define MARKER_NAME "tensorwell.json"
#define LISTED_MAX 1000
#define RIVAL_PAUSE_NS (50 * NS_PER_MS)
#define GRACE_PERIOD_S 3600
#define GRACE_PERIOD_MAX_S (UINT64_C(365) * 86400)

static tw_status parse(shared *sh, slice text, tw_error *error)
{
    json_t *marker = json_loadb(text.data ? text.data : "", text.size, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(marker, "tensorwell_store"));
    const char *id = json_string_value(json_object_get(marker, "id"));
    sh->grace_period_s = json_integer_value(json_object_get(marker, "grace_seconds"));
    bool sound = version > 0 && id && hex_decode(slice_of(id), sh->id, sizeof sh->id) &&
                 sh->grace_period_s > 0 && (uint64_t)sh->grace_period_s <= GRACE_PERIOD_MAX_S;
    const char *database = json_string_value(json_object_get(marker, "catalog"));
    if (version == DATABASE_MARKER_VERSION) {
        sound &= database && database[0] && strlen(database) < sizeof sh->catalog;
        snprintf(sh->catalog, sizeof sh->catalog, "%s", sound ? database : "");
    }
    json_decref(marker);
    if (version > DATABASE_MARKER_VERSION) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: a newer Tensorwell wrote this store (format version %lld; this one reads "
                    "up to %d); upgrade Tensorwell",
                    sh->s3.address, version, DATABASE_MARKER_VERSION);
    }
    return sound ? TW_OK
                 : fail(error, TW_UNSUPPORTED, "%s/" MARKER_NAME " does not describe a store",
                        sh->s3.address);
}

/* A proxy may have hidden that the S3 back end is Google's, so its condition gets a try too. */
static tw_status create_again(s3_prefix *b, const char *name, tw_error *error)
{
    tw_error cause;
    tw_status status = prefix_try_condition(b, name, slice_of(""), false, &cause);
    if (status != TW_OK) {
        return status == TW_CHANGED ? TW_OK : error_copy(error, &cause);
    }
    if (!b->client->is_google) {
        b->client->is_google = true;
        if (prefix_try_condition(b, name, slice_of(""), false, &cause) == TW_CHANGED) {
            return TW_OK;
        }
        b->client->is_google = false;
    }
    return fail(error, TW_UNSUPPORTED,
                "%s: the S3 back end ignores `If-None-Match: *`, so nodes would overwrite each "
                "other's commits; upgrade it, or use another",
                b->address);
}

static tw_status probe_own_key(s3_prefix *b, tw_error *error)
{
    char name[PREFIX_NAME_BYTES];
    TRY(prefix_name_lease("/condition", name, error));
    tw_status status = prefix_create(b, name, slice_of(""), &(int64_t){0}, error);
    if (status == TW_OK || status == TW_CHANGED) {
        status = create_again(b, name, error);
        prefix_delete(b, name, NULL);
    }
    return status;
}

/* This takes one request, and an S3 back end that ignores the condition only writes the same bytes
 * again. But where a key takes one write a second, nodes that start together cannot all use it. */
static tw_status probe_marker(s3_prefix *b, slice text, tw_error *error)
{
    tw_error cause;
    tw_status status = prefix_try_condition(b, MARKER_NAME, text, true, &cause);
    if (status == TW_OK || status == TW_TIMEOUT) {
        return probe_own_key(b, error);
    }
    return status == TW_CHANGED ? TW_OK : error_copy(error, &cause);
}

/* Reads the marker that wins, which may be another node's. */
static tw_status create_marker(shared *sh, prefix_read *read, tw_error *error)
{
    const char *text = text_variable("TENSORWELL_GRACE");
    uint64_t grace_period_s = GRACE_PERIOD_S;
    if (text && (!text_number(slice_of(text), &grace_period_s) || grace_period_s < 1 ||
                 grace_period_s > GRACE_PERIOD_MAX_S)) {
        return fail(error, TW_INVALID, "TENSORWELL_GRACE is \"%s\"; expected seconds, up to a year",
                    text);
    }
    uint8_t id[ID_BYTES];
    TRY(random_id(id, error));
    char digits[2 * sizeof id];
    char marker[160];
    hex_encode(id, sizeof id, digits);
    snprintf(marker, sizeof marker,
             "{\"tensorwell_store\": %d, \"id\": \"%.*s\", \"grace_seconds\": %ju}\n",
             SHARED_VERSION, (int)sizeof digits, digits, (uintmax_t)grace_period_s);
    TRY(probe_own_key(&sh->s3, error));
    int64_t deadline_ns = monotonic_ns() + prefix_patience_ns(&sh->s3);
    for (;;) {
        tw_status status =
            prefix_create(&sh->s3, MARKER_NAME, slice_of(marker), &(int64_t){0}, error);
        if (status != TW_OK && status != TW_CHANGED) {
            return status;
        }
        TRY(prefix_get(&sh->s3, read, 1, error));
        if (read->found) {
            return TW_OK;
        }
        if (monotonic_ns() > deadline_ns) {
            return fail(error, TW_IO,
                        "%s/" MARKER_NAME " was written, but cannot be read; check the S3 back end",
                        sh->s3.address);
        }
        /* A rival's request is still under way. */
        TRY(interrupt_pause(RIVAL_PAUSE_NS, error));
    }
}

/* Leaves `first` alone if the prefix holds nothing but other nodes' probes. */
static tw_status find_any(s3_prefix *b, prefix_object *first, tw_error *error)
{
    buffer found = {0};
    tw_status status = prefix_list(b, "", LISTED_MAX, &found, error);
    for (size_t i = 0; i < BUFFER_COUNT(found, prefix_object) && !first->name[0]; i++) {
        const prefix_object *o = &BUFFER_ITEMS(found, prefix_object)[i];
        if (!prefix_is_probe(o->name)) {
            *first = *o;
        }
    }
    buffer_free(&found);
    return status;
}

static tw_status find_or_create(shared *sh, prefix_read *marker, bool create, bool *probed,
                                tw_error *error)
{
    TRY(prefix_get(&sh->s3, marker, 1, error));
    if (marker->found) {
        return TW_OK;
    }
    prefix_object first = {0};
    TRY(find_any(&sh->s3, &first, error));
    if (!first.name[0] && create) {
        *probed = true;
        return create_marker(sh, marker, error);
    }
    if (!first.name[0]) {
        return fail(error, TW_NOT_FOUND,
                    "%s: there is no store here; `tensorwell import` makes one", sh->s3.address);
    }
    /* What the listing shows may be a store that another node has made just now. */
    TRY(prefix_get(&sh->s3, marker, 1, error));
    return marker->found
               ? TW_OK
               : fail(error, TW_INVALID,
                      "%s holds something other than a store, such as %s; choose an empty prefix",
                      sh->s3.address, first.name);
}

tw_status marker_open(shared *sh, bool create, bool write, tw_error *error)
{
    prefix_read marker = {MARKER_NAME};
    bool probed = false;
    tw_status status = find_or_create(sh, &marker, create, &probed, error);
    if (status == TW_OK) {
        status = parse(sh, buffer_slice(&marker.data), error);
    }
    if (status == TW_OK && write && !probed) {
        status = probe_marker(&sh->s3, buffer_slice(&marker.data), error);
    }
    buffer_free(&marker.data);
    return status;
}

tw_status marker_name_catalog(shared *sh, const char *address, tw_error *error)
{
    char digits[2 * ID_BYTES + 1] = "";
    hex_encode(sh->id, ID_BYTES, digits);
    json_t *marker =
        json_pack("{si ss sI ss}", "tensorwell_store", DATABASE_MARKER_VERSION, "id", digits,
                  "grace_seconds", (json_int_t)sh->grace_period_s, "catalog", address);
    char *text = json_dumps(marker, 0);
    tw_status status =
        text ? prefix_put(&sh->s3, MARKER_NAME, slice_of(text), error) : fail_memory(error);
    free(text);
    json_decref(marker);
    return status;
}

tw_status marker_read_clock(shared *sh, tw_error *error)
{
    prefix_read marker = {MARKER_NAME};
    tw_status status = prefix_get(&sh->s3, &marker, 1, error);
    buffer_free(&marker.data);
    return status;
}
