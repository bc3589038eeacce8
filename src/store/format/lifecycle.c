#include "store/format/lifecycle.h"

#include "base/clock.h"
#include "store/format/metadata.h"

#define DAY_S 86400

void lifecycle_add(buffer *rules, const lifecycle_rule *rule)
{
    if (rules->size == 0) {
        buffer_put_varint(rules, LIFECYCLE_VERSION);
    }
    buffer_put_slice(rules, rule->id);
    buffer_put_slice(rules, rule->prefix);
    buffer_put_slice(rules, rule->tags);
    buffer_put_varint(rules, rule->given);
    for (lifecycle_number i = 0; i < RULE_NUMBERS; i++) {
        if (rule_has(rule, i)) {
            buffer_put_varint(rules, rule->numbers[i]);
        }
    }
}

bool lifecycle_next(slice rules, size_t *at, lifecycle_rule *rule)
{
    *at = MAX(*at, 1);
    if (*at >= rules.size || rules.data[0] != LIFECYCLE_VERSION) {
        return false;
    }
    cursor c = {slice_from(rules, *at), false};
    rule->id = cursor_slice(&c);
    rule->prefix = cursor_slice(&c);
    rule->tags = cursor_slice(&c);
    rule->given = cursor_varint(&c);
    for (lifecycle_number i = 0; i < RULE_NUMBERS; i++) {
        rule->numbers[i] = rule_has(rule, i) ? cursor_varint(&c) : 0;
    }
    *at = rules.size - c.rest.size;
    return !c.failed && rule->given >> RULE_NUMBERS == 0;
}

static bool has_tag(slice metadata, const field *wanted)
{
    field tag;
    for (size_t at = 0; metadata_next(metadata, ENTRY_TAG, &at, &tag);) {
        if (slice_equal(tag.name, wanted->name)) {
            return slice_equal(tag.value, wanted->value);
        }
    }
    return false;
}

bool rule_selects(const lifecycle_rule *rule, const object *o)
{
    field wanted;
    for (size_t at = 0; metadata_next(rule->tags, ENTRY_TAG, &at, &wanted);) {
        if (!has_tag(o->facts.metadata, &wanted)) {
            return false;
        }
    }
    return (!rule_has(rule, RULE_LARGER_THAN) || o->size > rule->numbers[RULE_LARGER_THAN]) &&
           (!rule_has(rule, RULE_SMALLER_THAN) || o->size < rule->numbers[RULE_SMALLER_THAN]);
}

int64_t lifecycle_due_s(int64_t since_ns, uint64_t days)
{
    return (since_ns / NS_PER_S / DAY_S + (int64_t)MIN(days, INT32_MAX) + 1) * DAY_S;
}
