/* A line of JSON, read where it lies. jansson would allocate a hundred times for each record, which
 * is most of the time that a million of them take. */
#pragma once

#include "base/buffer.h"

typedef enum node_type {
    NODE_TEXT,
    NODE_LITERAL, /* a number, true, false or null */
    NODE_LIST,
    NODE_OBJECT,
} node_type;

/* A value. Those inside it follow it in one array. */
typedef struct node {
    node_type type;
    uint32_t inside;
    slice name; /* in an object. Terminated, as are a text and a literal */
    slice text; /* of a list or an object: bytes that are equal only if the values are */
} node;

/* Zero is a new one. It keeps its memory from line to line. */
typedef struct node_parser {
    buffer tokens;
    buffer nodes;
} node_parser;

/* Changes the line, which the nodes point into. NULL unless the line is one whole object. */
const node *nodes_parse(node_parser *p, char *line, size_t size);
void nodes_free(node_parser *p);

/* All of these take NULL, and a node of the wrong type, as one that is absent. */
const node *node_member(const node *object, const char *name);
slice node_text(const node *p);    /* "" if absent */
double node_number(const node *p); /* NAN if absent */

/* The first value in a list or an object after `item`, which may be NULL; or NULL. */
const node *node_next(const node *whole, const node *item);
