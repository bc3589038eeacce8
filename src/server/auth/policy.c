#include "server/auth/policy.h"

#include "base/text.h"

#include <jansson.h>

#define RESOURCE_PREFIX "arn:aws:s3:::"

typedef struct statement {
    slice bucket;
    const json_t *resources;
    const json_t *condition; /* or NULL */
    buffer *settings;
} statement;

/* Wherever a policy has a list, one item may stand alone. */
static size_t item_count(const json_t *list)
{
    return json_is_array(list) ? json_array_size(list) : list != NULL;
}

static json_t *item_at(const json_t *list, size_t index)
{
    return json_is_array(list) ? json_array_get(list, index) : (json_t *)list;
}

static slice text_at(const json_t *list, size_t index)
{
    const char *text = json_string_value(item_at(list, index));
    return slice_of(text ? text : "");
}

static tw_status add_entry(const statement *s, public_action action, slice pattern,
                           bool has_wildcards, tw_error *error)
{
    bool is_prefix = has_wildcards && slice_ends_with(pattern, slice_of("*"));
    slice plain = {pattern.data, pattern.size - is_prefix};
    if (memmem(plain.data, plain.size, "${", 2) ||
        (has_wildcards &&
         (memchr(plain.data, '*', plain.size) || memchr(plain.data, '?', plain.size)))) {
        return fail(error, TW_UNSUPPORTED,
                    "\"%.*s\" has a variable, or a wildcard other than one * at its end",
                    SLICE_ARG(pattern));
    }
    /* Actions, resources and prefixes multiply. */
    if (s->settings->size > 4 * POLICY_MAX_BYTES) {
        return fail(error, TW_INVALID, "the policy repeats itself too often");
    }
    const char name[] = {(char)action, '*'};
    metadata_add(s->settings, ENTRY_PUBLIC, (slice){name, 1 + (size_t)is_prefix}, plain);
    return TW_OK;
}

static tw_status add_listing(const statement *s, tw_error *error)
{
    if (!s->condition) {
        return add_entry(s, PUBLIC_LIST, slice_of("*"), true, error);
    }
    const json_t *like = json_object_get(s->condition, "StringLike");
    const json_t *test = like ? like : json_object_get(s->condition, "StringEquals");
    const json_t *prefixes = json_object_get(test, "s3:prefix");
    if (json_object_size(s->condition) != 1 || json_object_size(test) != 1 || !prefixes) {
        return fail(error, TW_UNSUPPORTED,
                    "a Condition can only be one StringLike or StringEquals on s3:prefix");
    }
    for (size_t i = 0; i < item_count(prefixes); i++) {
        if (!json_is_string(item_at(prefixes, i))) {
            return fail(error, TW_INVALID, "s3:prefix must be text, or a list of texts");
        }
        TRY(add_entry(s, PUBLIC_LIST, text_at(prefixes, i), like != NULL, error));
    }
    return TW_OK;
}

/* `*applies` is false if the action is for buckets and the resource names objects, or the reverse.
 */
static tw_status add_resource(const statement *s, public_action action, slice resource,
                              bool *applies, tw_error *error)
{
    slice rest = resource;
    bool names_objects = memchr(resource.data, '/', resource.size);
    if (!text_skip(&rest, RESOURCE_PREFIX) || !slice_equal(text_cut(&rest, '/'), s->bucket)) {
        return fail(error, TW_INVALID,
                    "the Resource \"%.*s\" must be " RESOURCE_PREFIX "%.*s, or that and /PREFIX*",
                    SLICE_ARG(resource), SLICE_ARG(s->bucket));
    }
    if (names_objects != (action == PUBLIC_READ)) {
        return TW_OK;
    }
    *applies = true;
    if (action == PUBLIC_LIST) {
        return add_listing(s, error);
    }
    if (s->condition) {
        return fail(error, TW_UNSUPPORTED, "only s3:ListBucket can have a Condition");
    }
    return add_entry(s, action, names_objects ? rest : slice_of(""), true, error);
}

static tw_status add_action(const statement *s, slice name, tw_error *error)
{
    static const struct {
        const char *name;
        public_action action;
    } actions[] = {{"s3:GetObject", PUBLIC_READ},
                   {"s3:ListBucket", PUBLIC_LIST},
                   {"s3:GetBucketLocation", PUBLIC_LOCATE}};
    size_t known = 0;
    while (known < COUNT_OF(actions) && !text_matches(name, actions[known].name)) {
        known++;
    }
    if (known == COUNT_OF(actions)) {
        return fail(error, TW_UNSUPPORTED,
                    "the Action \"%.*s\" is not s3:GetObject, s3:ListBucket or "
                    "s3:GetBucketLocation",
                    SLICE_ARG(name));
    }
    bool applies = false;
    for (size_t i = 0; i < item_count(s->resources); i++) {
        TRY(add_resource(s, actions[known].action, text_at(s->resources, i), &applies, error));
    }
    if (!applies) {
        return fail(error, TW_INVALID, "the Action %s applies to no Resource of its statement",
                    actions[known].name);
    }
    return TW_OK;
}

static bool is_anybody(const json_t *principal)
{
    const json_t *accounts =
        json_object_size(principal) == 1 ? json_object_get(principal, "AWS") : principal;
    return item_count(accounts) == 1 && slice_is(text_at(accounts, 0), "*");
}

static tw_status add_statement(json_t *value, slice bucket, buffer *settings, tw_error *error)
{
    statement s = {bucket, .settings = settings};
    const char *effect = NULL;
    const json_t *principal = NULL;
    const json_t *actions = NULL;
    if (json_unpack(value, "{s?s ss so so so s?o !}", "Sid", &(const char *){0}, "Effect", &effect,
                    "Principal", &principal, "Action", &actions, "Resource", &s.resources,
                    "Condition", &s.condition) != 0 ||
        item_count(actions) == 0) {
        return fail(error, TW_INVALID,
                    "a statement has an Effect, a Principal, an Action and a Resource, and "
                    "besides those only a Sid and a Condition");
    }
    if (strcmp(effect, "Allow") != 0 || !is_anybody(principal)) {
        return fail(error, TW_UNSUPPORTED, "the Effect must be Allow, and the Principal *");
    }
    if (json_is_object(s.condition) && json_object_size(s.condition) == 0) {
        s.condition = NULL;
    }
    for (size_t i = 0; i < item_count(actions); i++) {
        TRY(add_action(&s, text_at(actions, i), error));
    }
    return TW_OK;
}

static tw_status add_statements(json_t *document, slice bucket, buffer *settings, tw_error *error)
{
    const json_t *statements = NULL;
    const char *ignored = NULL;
    if (json_unpack(document, "{s?s s?s s?s so !}", "Version", &ignored, "Id", &ignored, "ID",
                    &ignored, "Statement", &statements) != 0 ||
        item_count(statements) == 0) {
        return fail(error, TW_INVALID,
                    "a policy has a Statement, and besides that only a Version and an Id");
    }
    for (size_t i = 0; i < item_count(statements); i++) {
        TRY(add_statement(item_at(statements, i), bucket, settings, error));
    }
    return TW_OK;
}

tw_status policy_translate(slice text, slice bucket, buffer *settings, tw_error *error)
{
    text_skip(&text, "\xef\xbb\xbf");
    if (text.size > POLICY_MAX_BYTES) {
        return fail(error, TW_INVALID, "a policy has at most %d bytes", (int)POLICY_MAX_BYTES);
    }
    json_error_t where;
    json_t *document =
        json_loadb(text.size ? text.data : "", text.size, JSON_REJECT_DUPLICATES, &where);
    if (!document) {
        return fail(error, TW_INVALID, "line %d is not JSON: %s", where.line, where.text);
    }
    metadata_add(settings, ENTRY_POLICY, slice_of(""), text);
    tw_status status = add_statements(document, bucket, settings, error);
    json_decref(document);
    return status;
}

bool policy_allows(slice settings, public_action action, slice key)
{
    field entry;
    for (size_t at = 0; metadata_next(settings, ENTRY_PUBLIC, &at, &entry);) {
        bool covers = entry.name.size > 1 ? slice_starts_with(key, entry.value)
                                          : slice_equal(key, entry.value);
        if (action == PUBLIC_LOCATE ||
            (covers && entry.name.size > 0 && entry.name.data[0] == (char)action)) {
            return true;
        }
    }
    return false;
}
