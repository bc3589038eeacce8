#include "record/node.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#define JSMN_STATIC
#define JSMN_PARENT_LINKS
#include <jsmn.h>

#define DEPTH_MAX 32
#define TOKENS_MAX 100000

typedef struct builder {
    char *line;
    const jsmntok_t *next;
    const jsmntok_t *end;
    node *out;
} builder;

/* Escapes are rare, and only shrink a text. */
static bool take_text(char *line, const jsmntok_t *token, slice *text)
{
    char *start = line + token->start;
    size_t size = (size_t)(token->end - token->start);
    if (token->type == JSMN_STRING && memchr(start, '\\', size)) {
        json_t *plain = json_loadb(start - 1, size + 2, JSON_DECODE_ANY, NULL);
        if (!plain) {
            return false;
        }
        memset(start, 0, size);
        size = json_string_length(plain);
        memcpy(start, json_string_value(plain), size);
        json_decref(plain);
    }
    start[size] = '\0';
    *text = (slice){start, size};
    return true;
}

static bool build(builder *b, slice name, int depth)
{
    if (b->next == b->end || depth > DEPTH_MAX) {
        return false;
    }
    const jsmntok_t *token = b->next++;
    node *p = b->out++;
    *p = (node){token->type == JSMN_STRING ? NODE_TEXT : NODE_LITERAL, .name = name};
    if (token->type == JSMN_STRING || token->type == JSMN_PRIMITIVE) {
        return token->size == 0 && take_text(b->line, token, &p->text);
    }
    p->type = token->type == JSMN_OBJECT ? NODE_OBJECT : NODE_LIST;
    p->text = (slice){b->line + token->start, (size_t)(token->end - token->start)};
    for (int i = 0; i < token->size; i++) {
        slice key = SLICE("");
        if (p->type == NODE_OBJECT &&
            (b->next == b->end || b->next->type != JSMN_STRING || b->next->size != 1 ||
             !take_text(b->line, b->next++, &key))) {
            return false;
        }
        if (!build(b, key, depth + 1)) {
            return false;
        }
    }
    p->inside = (uint32_t)(b->out - p - 1);
    return true;
}

const node *nodes_parse(node_parser *p, char *line, size_t size)
{
    size_t most = MIN(size, TOKENS_MAX);
    if (!buffer_reserve(&p->tokens, most * sizeof(jsmntok_t)) ||
        !buffer_reserve(&p->nodes, most * sizeof(node))) {
        return NULL;
    }
    jsmn_parser parser;
    jsmn_init(&parser);
    jsmntok_t *tokens = BUFFER_ITEMS(p->tokens, jsmntok_t);
    int count = jsmn_parse(&parser, line, size, tokens, (unsigned)most);
    if (count < 1 || tokens[0].type != JSMN_OBJECT || parser.pos != size) {
        return NULL;
    }
    builder b = {line, tokens, tokens + count, BUFFER_ITEMS(p->nodes, node)};
    return build(&b, slice_of(""), 0) && b.next == b.end ? BUFFER_ITEMS(p->nodes, node) : NULL;
}

void nodes_free(node_parser *p)
{
    buffer_free(&p->tokens);
    buffer_free(&p->nodes);
}

const node *node_next(const node *whole, const node *item)
{
    if (!whole) {
        return NULL;
    }
    item = item ? item + item->inside + 1 : whole + 1;
    return item <= whole + whole->inside ? item : NULL;
}

const node *node_member(const node *object, const char *name)
{
    slice wanted = slice_of(name);
    const node *p = node_next(object, NULL);
    while (p && !slice_equal(p->name, wanted)) {
        p = node_next(object, p);
    }
    return p;
}

slice node_text(const node *p)
{
    return p && p->type == NODE_TEXT ? p->text : slice_of("");
}

double node_number(const node *p)
{
    char *end = NULL;
    double value = p && p->type == NODE_LITERAL ? strtod(p->text.data, &end) : NAN;
    return end == NULL || *end ? NAN : value;
}
