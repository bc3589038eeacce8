/* The footer is a struct in Thrift's compact protocol. The numbers of its fields are those of
 * parquet.thrift. */
#include "footer.h"

#define DEPTH_MAX 32

enum {
    STOP,
    TRUE_VALUE,
    FALSE_VALUE,
    BYTE,
    I16,
    I32,
    I64,
    DOUBLE,
    BINARY,
    LIST,
    SET,
    MAP,
    STRUCT,
    UUID,
};

/* Once it has failed, it reads only zeros. */
typedef struct thrift {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
} thrift;

typedef struct member {
    int64_t id;
    unsigned type;
} member;

static void advance(thrift *t, uint64_t size)
{
    t->failed |= size > (uint64_t)(t->end - t->at);
    t->at = t->failed ? t->end : t->at + size;
}

static unsigned take_byte(thrift *t)
{
    advance(t, 1);
    return t->failed ? 0 : t->at[-1];
}

static uint64_t take_varint(thrift *t)
{
    uint64_t value = 0;
    for (unsigned shift = 0, byte = 0x80; shift < 64 && byte >= 0x80; shift += 7) {
        byte = take_byte(t);
        value |= (uint64_t)(byte & 0x7f) << shift;
    }
    return value;
}

static int64_t take_integer(thrift *t)
{
    uint64_t zigzag = take_varint(t);
    return (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
}

/* False at the end of the struct. */
static bool next_member(thrift *t, member *m)
{
    unsigned byte = take_byte(t);
    m->type = byte & 0xf;
    if (m->type != STOP) {
        m->id = (int16_t)(byte >> 4 ? m->id + (byte >> 4) : take_integer(t));
    }
    return m->type != STOP;
}

static uint64_t take_list(thrift *t, unsigned *type)
{
    unsigned byte = take_byte(t);
    *type = byte & 0xf;
    return byte >> 4 < 0xf ? byte >> 4 : take_varint(t);
}

/* A member's boolean lies in its type, and an element's takes a byte. */
static void skip(thrift *t, unsigned type, bool is_element,
                 unsigned depth) // NOLINT(misc-no-recursion)
{
    t->failed |= depth > DEPTH_MAX || type == STOP || type > UUID;
    if (t->failed || type <= BYTE || type == DOUBLE || type == UUID) {
        advance(t, type == DOUBLE ? 8 : type == UUID ? 16 : type == BYTE || is_element);
    } else if (type <= I64) {
        take_varint(t);
    } else if (type == BINARY) {
        advance(t, take_varint(t));
    } else if (type == STRUCT) {
        for (member m = {0}; next_member(t, &m);) {
            skip(t, m.type, false, depth + 1);
        }
    } else {
        unsigned types = 0;
        uint64_t count = type == MAP ? take_varint(t) : take_list(t, &types);
        types = type == MAP && count > 0 ? take_byte(t) : types;
        for (; count > 0 && !t->failed; count--) {
            if (type == MAP) {
                skip(t, types >> 4, true, depth + 1);
            }
            skip(t, types & 0xf, true, depth + 1);
        }
    }
}

/* Skips to the next member of a struct with this number and type. False at the struct's end. */
static bool find(thrift *t, member *m, int64_t id, unsigned type)
{
    while (next_member(t, m)) {
        if (m->id == id && m->type == type) {
            return true;
        }
        skip(t, m->type, false, 0);
    }
    return false;
}

static void count_pages(thrift *t, column_chunk *c)
{
    enum {
        DICTIONARY_PAGE = 2,
        PLAIN_DICTIONARY = 2,
        RLE_DICTIONARY = 8,
    };
    unsigned type = 0;
    for (uint64_t left = take_list(t, &type); left > 0 && !t->failed; left--) {
        int64_t stats[4] = {0}; /* from 1 on: the pages' type, their encoding and their count */
        for (member m = {0}; next_member(t, &m);) {
            if (m.type == I32 && m.id >= 1 && m.id <= 3) {
                stats[m.id] = (uint32_t)take_integer(t);
            } else {
                skip(t, m.type, false, 0);
            }
        }
        bool is_coded = stats[2] == PLAIN_DICTIONARY || stats[2] == RLE_DICTIONARY;
        *(is_coded ? &c->coded_pages : &c->plain_pages) +=
            stats[1] == DICTIONARY_PAGE ? 0 : stats[3];
    }
}

static void read_column(thrift *t, column_chunk *c)
{
    int64_t *numbers[] = {[1] = &c->type,
                          [4] = &c->codec,
                          [5] = &c->values,
                          [6] = &c->uncompressed_bytes,
                          [7] = &c->stored_bytes,
                          [9] = &c->data_offset,
                          [11] = &c->dictionary_offset};
    for (member m = {0}; next_member(t, &m);) {
        if ((m.type == I32 || m.type == I64) && m.id >= 0 && m.id <= 11 && numbers[m.id]) {
            *numbers[m.id] = take_integer(t);
            t->failed |= *numbers[m.id] < 0 && m.id != 11;
        } else if (m.id == 13 && m.type == LIST) {
            count_pages(t, c);
        } else if (m.id == 16 && m.type == STRUCT) {
            for (member sizes = {0}; find(t, &sizes, 1, I64);) {
                c->unencoded_bytes = take_integer(t);
            }
        } else {
            skip(t, m.type, false, 0);
        }
    }
}

static void expect_structs(thrift *t, size_t count)
{
    unsigned type = 0;
    t->failed |= take_list(t, &type) != count || (count > 0 && type != STRUCT);
}

static void read_group(thrift *t, size_t columns, column_chunk *chunks)
{
    int64_t rows = 0;
    for (member m = {0}; next_member(t, &m);) {
        if (m.id == 1 && m.type == LIST) {
            expect_structs(t, columns);
            for (size_t i = 0; i < columns; i++) {
                for (member chunk = {0}; find(t, &chunk, 3, STRUCT);) {
                    read_column(t, &chunks[i]);
                }
            }
        } else if (m.id == 3 && m.type == I64) {
            rows = take_integer(t);
        } else {
            skip(t, m.type, false, 0);
        }
    }
    t->failed |= rows < 0;
    for (size_t i = 0; i < columns; i++) {
        chunks[i].rows = rows;
    }
}

bool footer_read(const void *footer, size_t size, size_t groups, size_t columns,
                 column_chunk *chunks)
{
    thrift t = {footer, (const uint8_t *)footer + size};
    if (!find(&t, &(member){0}, 4, LIST)) {
        return false;
    }
    expect_structs(&t, groups);
    for (size_t i = 0; i < groups && !t.failed; i++) {
        read_group(&t, columns, chunks + i * columns);
    }
    return !t.failed;
}

uint32_t page_header_bytes(const void *header, size_t size)
{
    thrift t = {header, (const uint8_t *)header + size};
    return find(&t, &(member){0}, 2, I32) ? (uint32_t)take_integer(&t) : 0;
}
