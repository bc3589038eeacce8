#include "feed/tokens/best_fit.h"

#include <stdlib.h>

#define WORD_BITS 64

/* Documents and rows are numbered from 1 in its lists, and 0 ends a list. */
typedef struct packer {
    uint32_t length;
    uint32_t *with_rest;     /* for each length of a rest, its first document */
    uint32_t *next_document; /* in that list, and later in its row */
    uint32_t *with_room;     /* for each amount of room, its first row */
    uint32_t *next_row;
    uint32_t *first_document; /* of each row */
    uint32_t *last_document;
    uint32_t row_count;
    uint64_t *rooms; /* a bit for each amount of room that some row has */
    uint64_t *words; /* a bit for each word of `rooms` that is not 0 */
} packer;

static uint64_t bit(uint32_t number)
{
    return (uint64_t)1 << number % WORD_BITS;
}

static uint64_t bits_from(const uint64_t *words, uint32_t number)
{
    return words[number / WORD_BITS] & ~(bit(number) - 1);
}

/* The least room that some row has, from `needed` on; or 0. */
static uint32_t least_room(const packer *p, uint32_t needed)
{
    uint32_t word = needed / WORD_BITS;
    uint64_t found = bits_from(p->rooms, needed);
    for (uint32_t from = word + 1; !found && from <= p->length / WORD_BITS;
         from = (uint32_t)align_up(from + 1, WORD_BITS)) {
        uint64_t summary = bits_from(p->words, from);
        if (summary) {
            word = from - from % WORD_BITS + (uint32_t)__builtin_ctzll(summary);
            found = p->rooms[word];
        }
    }
    return found ? word * WORD_BITS + (uint32_t)__builtin_ctzll(found) : 0;
}

static uint32_t take_row(packer *p, uint32_t room)
{
    uint32_t row = p->with_room[room];
    p->with_room[room] = p->next_row[row];
    if (!p->with_room[room] && !(p->rooms[room / WORD_BITS] &= ~bit(room))) {
        p->words[room / WORD_BITS / WORD_BITS] &= ~bit(room / WORD_BITS);
    }
    return row;
}

static void place(packer *p, uint32_t document, uint32_t rest)
{
    uint32_t room = least_room(p, rest);
    uint32_t row = room ? take_row(p, room) : ++p->row_count;
    *(room ? &p->next_document[p->last_document[row]] : &p->first_document[row]) = document;
    p->last_document[row] = document;
    p->next_document[document] = 0;
    room = (room ? room : p->length) - rest;
    if (room > 0) {
        p->next_row[row] = p->with_room[room];
        p->with_room[room] = row;
        p->rooms[room / WORD_BITS] |= bit(room);
        p->words[room / WORD_BITS / WORD_BITS] |= bit(room / WORD_BITS);
    }
}

static void add_part(fitted_rows *fitted, uint32_t document, uint64_t part)
{
    buffer_append(&fitted->parts, &(fitted_part){document, (uint32_t)part}, sizeof(fitted_part));
}

static void end_row(fitted_rows *fitted)
{
    buffer_append(&fitted->ends, &(uint64_t){BUFFER_COUNT(fitted->parts, fitted_part)},
                  sizeof(uint64_t));
}

static void pack(packer *p, fitted_rows *fitted, const uint64_t *starts, uint32_t first,
                 uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        for (uint64_t part = 0; part < (starts[i + 1] - starts[i]) / p->length; part++) {
            add_part(fitted, first + i, part);
            end_row(fitted);
        }
    }
    for (uint32_t document = count; document > 0; document--) {
        uint64_t rest = (starts[document] - starts[document - 1]) % p->length;
        p->next_document[document] = p->with_rest[rest];
        p->with_rest[rest] = document;
    }
    for (uint32_t rest = p->length - 1; rest > 0; rest--) {
        for (uint32_t document = p->with_rest[rest], next = 0; document; document = next) {
            next = p->next_document[document];
            place(p, document, rest);
        }
    }
    for (uint32_t row = 1; row <= p->row_count; row++) {
        for (uint32_t d = p->first_document[row]; d; d = p->next_document[d]) {
            add_part(fitted, first + d - 1, (starts[d] - starts[d - 1]) / p->length);
        }
        end_row(fitted);
    }
}

tw_status best_fit(fitted_rows *fitted, const uint64_t *starts, uint32_t first, uint32_t count,
                   uint32_t length, tw_error *error)
{
    size_t documents = count + (size_t)1;
    size_t words = length / WORD_BITS + 1;
    uint32_t *lists = calloc(2 * (size_t)length + 4 * documents, sizeof *lists);
    uint64_t *bits = calloc(words + words / WORD_BITS + 1, sizeof *bits);
    if (lists && bits) {
        uint32_t *of_documents = lists + 2 * (size_t)length;
        packer p = {length,
                    .with_rest = lists,
                    .with_room = lists + length,
                    .next_document = of_documents,
                    .next_row = of_documents + documents,
                    .first_document = of_documents + 2 * documents,
                    .last_document = of_documents + 3 * documents,
                    .rooms = bits,
                    .words = bits + words};
        pack(&p, fitted, starts, first, count);
    }
    bool failed = !lists || !bits || fitted->parts.failed || fitted->ends.failed;
    free(lists);
    free(bits);
    return failed ? fail_memory(error) : TW_OK;
}

void fitted_free(fitted_rows *fitted)
{
    buffer_free(&fitted->parts);
    buffer_free(&fitted->ends);
}
