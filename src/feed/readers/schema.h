/* The named, typed fields of a file's rows, or of a whole table's. */
#pragma once

#include "base/buffer.h"
#include "feed/formats/npy.h"

#define SCHEMA_FIELDS_MAX 4096

typedef struct field {
    const char *name;
    tw_kind kind;
    array_type type; /* of a TW_KIND_NUMBER's value, or of a TW_KIND_LIST's elements */
    bool is_inline;  /* an int64 that the manifest holds itself; see index_add_number */

    const char *origin; /* the file's own name for the type, if the kind loses that; or NULL */
    slice classes;      /* the name of each value 0, 1, 2 and so on, each terminated */
    uint64_t bytes;     /* about what all its values take in memory */
} field;

/* Starts as zeros. It owns its fields' texts. */
typedef struct schema {
    buffer fields;
} schema;

static inline unsigned schema_count(const schema *s)
{
    return (unsigned)BUFFER_COUNT(s->fields, field);
}

static inline field *schema_field(const schema *s, unsigned number)
{
    return &BUFFER_ITEMS(s->fields, field)[number];
}

/* The field's number, or -1. */
int schema_find(const schema *s, slice name);

/* Adds a copy as the last field. A name that it has already is an error. */
tw_status schema_add(schema *s, const field *f, tw_error *error);
void schema_free(schema *s);

/* Without the fields' `bytes`, so that files of one schema give the same text. */
void schema_encode(const schema *s, buffer *text);
tw_status schema_decode(slice text, schema *s, tw_error *error);

bool field_same_type(const field *a, const field *b);

/* As "text", "int64", "float32[768]" or "list of int32". */
const char *field_type_text(const field *f, char text[ARRAY_TEXT_BYTES]);

/* The unit of a batch's offsets. */
static inline uint64_t field_element_bytes(const field *f)
{
    return f->kind == TW_KIND_LIST ? f->type.dtype->bytes : 1;
}
