#include "server/ops/lifecycle.h"

#include "base/clock.h"
#include "base/date.h"
#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/rows.h"
#include "store/format/lifecycle.h"
#include "store/write/settings.h"

#include <ctype.h>

/* The limits are S3's. */
#define RULES_MAX 1000
#define ID_MAX_BYTES 255
#define NEWER_VERSIONS_MAX 100
#define DAY_S 86400

#define BIT(number) (UINT64_C(1) << (number))
#define SIZES (BIT(RULE_LARGER_THAN) | BIT(RULE_SMALLER_THAN))
#define EXPIRATIONS (BIT(RULE_DAYS) | BIT(RULE_DATE_S) | BIT(RULE_EXPIRED_MARKERS))
#define ACTIONS (EXPIRATIONS | BIT(RULE_NONCURRENT_DAYS) | BIT(RULE_UPLOAD_DAYS))

/* The elements of a rule that hold a whole number. Those of one parent follow each other. */
static const struct {
    const char *parent;
    const char *name;
    lifecycle_number which;
    uint64_t low, high;
} counts[] = {
    {"Filter", "ObjectSizeGreaterThan", RULE_LARGER_THAN, 0, INT64_MAX},
    {"Filter", "ObjectSizeLessThan", RULE_SMALLER_THAN, 1, INT64_MAX},
    {"Expiration", "Days", RULE_DAYS, 1, INT32_MAX},
    {"NoncurrentVersionExpiration", "NoncurrentDays", RULE_NONCURRENT_DAYS, 1, INT32_MAX},
    {"NoncurrentVersionExpiration", "NewerNoncurrentVersions", RULE_NEWER_VERSIONS, 1,
     NEWER_VERSIONS_MAX},
    {"AbortIncompleteMultipartUpload", "DaysAfterInitiation", RULE_UPLOAD_DAYS, 1, INT32_MAX},
};

/* ---- Parsing ---- */

typedef struct parser {
    buffer *rules;
    size_t count;
    s3_code code;
    const char *why;

    /* Of the rule that is being parsed. */
    lifecycle_rule rule;
    bool has_prefix;
    bool has_old_prefix;
    size_t tag_count;
    buffer id;
    buffer prefix;
    buffer tags;
    buffer tag_name;
    buffer tag_value;
} parser;

static bool reject(parser *p, s3_code code, const char *why)
{
    p->code = code;
    p->why = why;
    return false;
}

/* An element that comes twice has no one meaning. */
static bool set_number(parser *p, lifecycle_number which, uint64_t value)
{
    bool repeated = rule_has(&p->rule, which);
    p->rule.given |= BIT(which);
    p->rule.numbers[which] = value;
    return !repeated;
}

static bool take_date(parser *p, slice text)
{
    int64_t ns = 0;
    if (text.size < strlen("2000-01-01") || text.data[4] != '-' ||
        !time_decode_loosely(text, false, &ns) || ns < 0) {
        return false;
    }
    if (ns % (DAY_S * NS_PER_S) != 0) {
        return reject(p, S3_InvalidArgument, "'Date' must be at midnight GMT");
    }
    return set_number(p, RULE_DATE_S, (uint64_t)(ns / NS_PER_S));
}

static bool take_prefix(parser *p, slice text)
{
    if (text.size > KEY_MAX_BYTES) {
        return reject(p, S3_InvalidRequest, "A rule's prefix can have at most 1024 bytes");
    }
    bool repeated = p->has_prefix;
    p->has_prefix = true;
    buffer_set(&p->prefix, text);
    return !repeated;
}

static bool end_tag(parser *p)
{
    field other;
    for (size_t at = 0; metadata_next(buffer_slice(&p->tags), ENTRY_TAG, &at, &other);) {
        if (slice_equal(other.name, buffer_slice(&p->tag_name))) {
            return reject(p, S3_InvalidRequest, "Duplicate Tag Keys are not allowed");
        }
    }
    if (p->tag_name.size == 0 || ++p->tag_count > OBJECT_TAGS_MAX) {
        return reject(p, S3_InvalidRequest, "A filter can have 10 tags, and each needs a Key");
    }
    metadata_add(&p->tags, ENTRY_TAG, buffer_slice(&p->tag_name), buffer_slice(&p->tag_value));
    p->tags.failed |= p->tag_name.failed || p->tag_value.failed;
    buffer_clear(&p->tag_name);
    buffer_clear(&p->tag_value);
    return true;
}

static bool take_in_filter(parser *p, slice name, slice text)
{
    if (slice_is(name, "Tag/Key") || slice_is(name, "Tag/Value")) {
        buffer_set(slice_is(name, "Tag/Key") ? &p->tag_name : &p->tag_value, text);
        return true;
    }
    if (slice_is(name, "Tag")) {
        return end_tag(p);
    }
    if (slice_is(name, "Prefix")) {
        return take_prefix(p, text);
    }
    /* Text here is a condition without its element, and ignoring it would select everything. */
    for (size_t i = 0; i < text.size; i++) {
        if (!isspace((uint8_t)text.data[i])) {
            return false;
        }
    }
    return slice_is(name, "And") || (name.size == 0 && set_number(p, RULE_HAS_FILTER, 1));
}

static bool take_flag(parser *p, lifecycle_number which, slice text, const char *yes,
                      const char *no)
{
    return (slice_is(text, yes) || slice_is(text, no)) && set_number(p, which, slice_is(text, yes));
}

static bool take_in_rule(parser *p, slice parent, slice name, slice text)
{
    bool is_group = false;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        is_group |= slice_is(parent, counts[i].parent);
        uint64_t number = 0;
        if (!slice_is(parent, counts[i].parent) || !slice_is(name, counts[i].name)) {
            continue;
        }
        if (!text_number(text_trim(text), &number) || number < counts[i].low ||
            number > counts[i].high) {
            return reject(p, S3_InvalidArgument,
                          "Days and sizes must be positive integers, and NewerNoncurrentVersions "
                          "at most 100");
        }
        return set_number(p, counts[i].which, number);
    }
    if (slice_is(parent, "Filter")) {
        return take_in_filter(p, name, text);
    }
    if (slice_is(parent, "Expiration") && slice_is(name, "Date")) {
        return take_date(p, text_trim(text));
    }
    if (slice_is(parent, "Expiration") && slice_is(name, "ExpiredObjectDeleteMarker")) {
        return take_flag(p, RULE_EXPIRED_MARKERS, text, "true", "false");
    }
    if (slice_ends_with(parent, slice_of("Transition"))) {
        return reject(p, S3_NotImplemented,
                      "This server has one storage class, so it cannot honour a transition");
    }
    if (slice_is(parent, "ID")) {
        buffer_set(&p->id, text);
        return name.size == 0;
    }
    if (slice_is(parent, "Prefix")) {
        p->has_old_prefix = true;
        return take_prefix(p, text);
    }
    if (slice_is(parent, "Status")) {
        return take_flag(p, RULE_ENABLED, text, "Enabled", "Disabled");
    }
    return is_group && name.size == 0;
}

static bool is_id_taken(const parser *p)
{
    lifecycle_rule other;
    for (size_t at = 0; lifecycle_next(buffer_slice(p->rules), &at, &other);) {
        if (slice_equal(other.id, buffer_slice(&p->id))) {
            return true;
        }
    }
    return false;
}

static bool check_rule(parser *p)
{
    const lifecycle_rule *rule = &p->rule;
    /* A rule with neither a filter nor a prefix may have lost it, and would expire everything. */
    if (!rule_has(rule, RULE_ENABLED) || rule_has(rule, RULE_HAS_FILTER) == p->has_old_prefix ||
        __builtin_popcountll(rule->given & EXPIRATIONS) > 1 ||
        (rule_has(rule, RULE_NEWER_VERSIONS) && !rule_has(rule, RULE_NONCURRENT_DAYS))) {
        return reject(
            p, S3_MalformedXML,
            "A rule needs a Status, and either a Filter or a Prefix. An Expiration has one "
            "element, and NewerNoncurrentVersions needs NoncurrentDays");
    }
    if (!(rule->given & ACTIONS)) {
        return reject(p, S3_InvalidRequest, "At least one action needs to be specified in a rule");
    }
    if ((p->tag_count > 0 || (rule->given & SIZES)) &&
        (rule_has(rule, RULE_UPLOAD_DAYS) || rule->numbers[RULE_EXPIRED_MARKERS])) {
        return reject(p, S3_InvalidRequest,
                      "Uploads and delete markers cannot be selected by tags or sizes");
    }
    if ((rule->given & SIZES) == SIZES &&
        rule->numbers[RULE_LARGER_THAN] >= rule->numbers[RULE_SMALLER_THAN]) {
        return reject(p, S3_InvalidRequest,
                      "ObjectSizeLessThan must be greater than ObjectSizeGreaterThan");
    }
    if (p->id.size > ID_MAX_BYTES || is_id_taken(p)) {
        return reject(p, S3_InvalidArgument, "A rule's ID must be unique, and at most 255 bytes");
    }
    return ++p->count <= RULES_MAX ||
           reject(p, S3_InvalidRequest, "A bucket can have at most 1000 lifecycle rules");
}

static bool end_rule(parser *p)
{
    if (p->id.size == 0) {
        buffer_printf(&p->id, "unnamed-rule-%zu", p->count + 1);
    }
    if (!check_rule(p)) {
        return false;
    }
    p->rule.id = buffer_slice(&p->id);
    p->rule.prefix = buffer_slice(&p->prefix);
    p->rule.tags = buffer_slice(&p->tags);
    lifecycle_add(p->rules, &p->rule);
    if (p->id.failed || p->prefix.failed || p->tags.failed || p->rules->failed) {
        return reject(p, S3_SlowDown, NULL);
    }
    p->rule = (lifecycle_rule){0};
    p->has_prefix = p->has_old_prefix = false;
    p->tag_count = p->id.size = p->prefix.size = p->tags.size = 0;
    return true;
}

static bool take_element(void *context, slice path, slice text)
{
    parser *p = context;
    if (slice_is(path, "Rule")) {
        return end_rule(p);
    }
    if (!text_skip(&path, "Rule/")) {
        return false;
    }
    slice parent = text_cut(&path, '/');
    if (slice_is(parent, "Filter")) {
        text_skip(&path, "And/");
    }
    return take_in_rule(p, parent, path, text);
}

s3_code lifecycle_parse(slice document, buffer *rules, const char **why)
{
    parser p = {rules, .code = S3_MalformedXML};
    bool sound = xml_parse(document, "LifecycleConfiguration", take_element, &p) && p.count > 0;
    buffer *all[] = {&p.id, &p.prefix, &p.tags, &p.tag_name, &p.tag_value};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        buffer_free(all[i]);
    }
    *why = p.why;
    return sound ? S3_OK : p.code;
}

/* ---- Writing ---- */

static void add_counts(buffer *out, const lifecycle_rule *rule, const char *parent)
{
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (strcmp(counts[i].parent, parent) == 0 && rule_has(rule, counts[i].which)) {
            xml_number(out, counts[i].name, rule->numbers[counts[i].which]);
        }
    }
}

static void add_filter(buffer *out, const lifecycle_rule *rule)
{
    field tag;
    int conditions = __builtin_popcountll(rule->given & SIZES) + (rule->prefix.size > 0);
    for (size_t at = 0; metadata_next(rule->tags, ENTRY_TAG, &at, &tag);) {
        conditions++;
    }
    buffer_add_text(out, conditions > 1 ? "<Filter><And>" : "<Filter>");
    if (rule->prefix.size > 0 || conditions == 0) {
        xml_text(out, "Prefix", rule->prefix);
    }
    for (size_t at = 0; metadata_next(rule->tags, ENTRY_TAG, &at, &tag);) {
        xml_open(out, "Tag");
        xml_text(out, "Key", tag.name);
        xml_text(out, "Value", tag.value);
        xml_close(out, "Tag");
    }
    add_counts(out, rule, "Filter");
    buffer_add_text(out, conditions > 1 ? "</And></Filter>" : "</Filter>");
}

static void add_action(buffer *out, const lifecycle_rule *rule, const char *name,
                       lifecycle_number needed)
{
    if (rule_has(rule, needed)) {
        xml_open(out, name);
        add_counts(out, rule, name);
        if (needed == RULE_DATE_S) {
            xml_time(out, "Date", (int64_t)rule->numbers[needed] * NS_PER_S);
        } else if (needed == RULE_EXPIRED_MARKERS) {
            xml_flag(out, "ExpiredObjectDeleteMarker", rule->numbers[needed]);
        }
        xml_close(out, name);
    }
}

static void add_rule(buffer *out, const lifecycle_rule *rule)
{
    xml_open(out, "Rule");
    xml_text(out, "ID", rule->id);
    if (rule_has(rule, RULE_HAS_FILTER)) {
        add_filter(out, rule);
    } else {
        xml_text(out, "Prefix", rule->prefix);
    }
    xml_word(out, "Status", rule->numbers[RULE_ENABLED] ? "Enabled" : "Disabled");
    add_action(out, rule, "Expiration", RULE_DAYS);
    add_action(out, rule, "Expiration", RULE_DATE_S);
    add_action(out, rule, "Expiration", RULE_EXPIRED_MARKERS);
    add_action(out, rule, "NoncurrentVersionExpiration", RULE_NONCURRENT_DAYS);
    add_action(out, rule, "AbortIncompleteMultipartUpload", RULE_UPLOAD_DAYS);
    xml_close(out, "Rule");
}

/* ---- The operations ---- */

s3_code get_lifecycle(request *r)
{
    bucket_info bucket;
    char key[SYSTEM_KEY_BYTES];
    object row;
    bool found = false;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(find_system_row(r, setting_key(key, &bucket, LIFECYCLE_SETTING), &row, &found));
    if (!found) {
        return S3_NoSuchLifecycleConfiguration;
    }
    buffer *out = reply_document(r, "LifecycleConfiguration");
    lifecycle_rule rule;
    for (size_t at = 0; lifecycle_next(row.facts.metadata, &at, &rule);) {
        add_rule(out, &rule);
    }
    xml_close(out, "LifecycleConfiguration");
    return S3_OK;
}

static s3_code store_rules(request *r)
{
    bucket_info bucket;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    STORE(transaction_set_lifecycle(r->context->transaction, &bucket, buffer_slice(&r->items),
                                    &r->error));
    r->service->lifecycle_changed = true;
    return S3_OK;
}

s3_code put_lifecycle(request *r)
{
    const char *why = NULL;
    s3_code code = lifecycle_parse(buffer_slice(&r->payload.data), &r->items, &why);
    if (code != S3_OK) {
        return why ? refuse(r, code, "%s", why) : code;
    }
    return request_then(r, ON_COMMITTER, store_rules);
}

s3_code delete_lifecycle(request *r)
{
    r->reply.status = 204;
    return store_rules(r);
}
