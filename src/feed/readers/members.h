/* The members of a tar or zip archive, and the samples that they form.
 *
 * A member's name is a *stem*, a dot and an *ending*. Members with one stem are a sample, and their
 * endings in lower case are its fields, as in WebDataset. They need not be neighbours, as `tar` and
 * `zip` pack a folder in any order. If a stem's ending comes again, it starts another sample. */
#pragma once

#include "feed/readers/reader.h"

#define KEY_FIELD "__key__"

typedef enum packing {
    PACKING_PLAIN,    /* the offset is that of the member's bytes */
    PACKING_STREAMED, /* it is their position in the decompressed archive */
    PACKING_ZIP,      /* it is that of the member's local header */
} packing;

typedef struct archive_member {
    uint64_t offset;
    uint64_t size;
    packing packing;

    /* As in a zip_entry. */
    uint16_t method;
    uint32_t crc;
    uint64_t packed_size;
    uint64_t span;

    /* What its text says, if member_may_be_label and the archive's reader has looked. */
    bool is_number;
    int64_t number;

    /* The member list's. */
    size_t name_start;
    uint32_t name_size;
    uint32_t stem_size;
    uint32_t field;
    uint32_t next; /* the sample's next member, from 1; or 0 */
} archive_member;

/* Start it with the first three fields. */
typedef struct member_list {
    const index_request *request;
    file_index *index;

    /* The ending starts at a name's first dot, as in WebDataset. Else it starts at the last, unless
     * what is before the first is a stem too. */
    bool splits_at_first_dot;

    buffer members;
    buffer names;
    buffer slots; /* a hash table of members by name or stem: a uint32_t each, from 1 */
    size_t hashed;

    /* What is left out, for the warning. */
    uint64_t left_out;
    tw_error first_left_out;

    /* After members_group. */
    buffer samples;  /* each one's first member, a uint32_t */
    int label_field; /* the field that numbers the samples' folders, or -1 */
    buffer labels;   /* its values, an int64_t for each sample */
} member_list;

/* Whether it is a `.cls` or a `.label` that is short enough to be a number. */
bool member_may_be_label(slice name, uint64_t size);
bool member_parse_label(slice text, int64_t *number);

/* Junk is dropped. What else cannot be a field is counted in the warning. */
tw_status members_add(member_list *list, slice name, archive_member m, tw_error *error);

/* Adds a hard link, which shares the bytes of an earlier member. */
tw_status members_add_link(member_list *list, slice name, slice target, tw_error *error);

void members_leave_out(member_list *list, slice name, const char *cause);

/* Forms the samples, and gives the index its fields and its warning. */
tw_status members_group(member_list *list, tw_error *error);
void members_free(member_list *list);

static inline archive_member *members_at(const member_list *list, size_t number)
{
    return &BUFFER_ITEMS(list->members, archive_member)[number];
}

static inline archive_member *members_first(const member_list *list, size_t sample)
{
    return members_at(list, BUFFER_ITEMS(list->samples, uint32_t)[sample]);
}

static inline archive_member *members_next(const member_list *list, const archive_member *m)
{
    return m->next ? members_at(list, m->next - 1) : NULL;
}

static inline slice members_stem(const member_list *list, const archive_member *m)
{
    return (slice){list->names.data + m->name_start, m->stem_size};
}
