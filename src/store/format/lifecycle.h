/* A bucket's lifecycle rules, as the catalog stores them. See docs/internals/formats.md. */
#pragma once

#include "base/buffer.h"
#include "store/format/object.h"

#define LIFECYCLE_SETTING "lifecycle"
#define LIFECYCLE_VERSION 1

/* Rules store these numbers. */
typedef enum lifecycle_number {
    RULE_ENABLED,
    RULE_HAS_FILTER, /* it was written with a Filter, and not with the older Prefix */
    RULE_LARGER_THAN,
    RULE_SMALLER_THAN,
    RULE_DAYS,
    RULE_DATE_S,
    RULE_EXPIRED_MARKERS,
    RULE_NONCURRENT_DAYS,
    RULE_NEWER_VERSIONS, /* so many noncurrent versions stay, however old */
    RULE_UPLOAD_DAYS,
    RULE_NUMBERS,
} lifecycle_number;

typedef struct lifecycle_rule {
    slice id;
    slice prefix;
    slice tags;     /* as metadata */
    uint64_t given; /* a bit for each of the numbers that it has; the others are 0 */
    uint64_t numbers[RULE_NUMBERS];
} lifecycle_rule;

static inline bool rule_has(const lifecycle_rule *rule, lifecycle_number which)
{
    return rule->given >> which & 1;
}

void lifecycle_add(buffer *rules, const lifecycle_rule *rule);

/* Gives the next rule. Start `*at` as 0. A newer version's rules give none. */
bool lifecycle_next(slice rules, size_t *at, lifecycle_rule *rule);

/* Whether the rule's tags and sizes select the object. Its prefix is the caller's to check. */
bool rule_selects(const lifecycle_rule *rule, const object *o);

/* As in S3, days end at midnight UTC: this is the first midnight after so many whole days. */
int64_t lifecycle_due_s(int64_t since_ns, uint64_t days);
