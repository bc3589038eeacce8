#include "feed/scan/projection.h"

#include "base/text.h"

#define LISTED_FIELDS_MAX 40

static tw_status fail_unknown(const tw_source *s, const char *name, tw_error *error)
{
    buffer names = {0};
    for (uint32_t i = 0; i < MIN(s->shown.fields, LISTED_FIELDS_MAX); i++) {
        buffer_printf(&names, "%s%s", i ? ", " : "", tw_source_get_field(s, i)->name);
    }
    error_set(error, TW_INVALID, "%s: there is no field \"%s\"; the fields are %s%s",
              s->table->address, name, buffer_text(&names),
              s->shown.fields > LISTED_FIELDS_MAX ? " and others" : "");
    buffer_free(&names);
    return TW_INVALID;
}

static tw_status pick_own(projection *p, unsigned number, pick *k, tw_error *error)
{
    const scan_table *t = p->source->table;
    const field *f = schema_field(&t->schema, number);
    slice conflict = BUFFER_ITEMS(t->doubts, field_doubts)[number].conflict;
    if (conflict.size > 0) {
        return fail(error, TW_INVALID, "%s: %.*s; scan them apart, or leave it out of `fields`",
                    t->address, SLICE_ARG(conflict));
    }
    if (t->has_cells) {
        k->home = f->is_inline ? IN_MANIFEST : IN_FILE;
        k->numbers[k->number_count++] = number;
        return TW_OK;
    }
    *k = (pick){IN_CHUNK, .numbers = {(unsigned)BUFFER_COUNT(p->decoded, field)}};
    buffer_append(&p->decoded, f, sizeof *f);
    return p->decoded.failed ? fail_memory(error) : TW_OK;
}

static tw_status pick_alternatives(projection *p, const char *name, pick *k, field *f,
                                   tw_error *error)
{
    const scan_table *t = p->source->table;
    for (slice rest = slice_of(name); t->has_cells && rest.size > 0;) {
        int number = schema_find(&t->schema, text_cut(&rest, ';'));
        if (number < 0 || k->number_count == ALTERNATIVES_MAX) {
            continue;
        }
        const field *other = schema_field(&t->schema, (unsigned)number);
        if (k->number_count > 0 && !field_same_type(f, other)) {
            return fail(error, TW_INVALID, "the fields in \"%s\" differ in type", name);
        }
        uint64_t bytes = f->bytes + other->bytes;
        *f = *other;
        f->bytes = bytes;
        TRY(pick_own(p, (unsigned)number, k, error));
    }
    return k->number_count > 0 ? TW_OK : fail_unknown(p->source, name, error);
}

tw_status projection_add(projection *p, const char *name, tw_error *error)
{
    const scan_table *t = p->source->table;
    const source_field *found = source_find_field(p->source, slice_of(name));
    int own = schema_find(&t->schema, slice_of(name));
    pick k = {0};
    field f = {0};
    if (found && found->joined) {
        f = *found->field;
        k = (pick){IN_JOIN, found->joined, {found->number}};
    } else if (own >= 0) {
        f = *schema_field(&t->schema, (unsigned)own);
        TRY(pick_own(p, (unsigned)own, &k, error));
    } else if (strcmp(name, KEY_FIELD) == 0) {
        f.kind = TW_KIND_TEXT;
        k.home = IN_KEY;
    } else {
        TRY(pick_alternatives(p, name, &k, &f, error));
    }
    f.name = name;
    TRY(schema_add(&p->schema, &f, error));
    buffer_append(&p->picks, &k, sizeof k);
    return p->picks.failed ? fail_memory(error) : TW_OK;
}

tw_status projection_add_all(projection *p, const char *const *names, tw_error *error)
{
    for (uint32_t i = 0; names ? names[i] != NULL : i < p->source->shown.fields; i++) {
        const char *name = names ? names[i] : tw_source_get_field(p->source, i)->name;
        if (schema_find(&p->schema, slice_of(name)) < 0) {
            TRY(projection_add(p, name, error));
        }
    }
    return TW_OK;
}

void projection_close(projection *p)
{
    schema_free(&p->schema);
    buffer_free(&p->picks);
    buffer_free(&p->decoded);
    tw_source_close(p->source);
    p->source = NULL;
}
