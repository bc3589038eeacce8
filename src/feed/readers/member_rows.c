#include "feed/readers/member_rows.h"

#include "base/numbers.h"
#include "base/text.h"
#include "feed/formats/zip.h"
#include "feed/readers/stream_groups.h"

#include <inttypes.h>
#include <stdlib.h>

#define GROUP_BYTES MIB

/* Members that are no further apart than this are read as one range. */
#define GAP_BYTES_MAX (4 * KIB)

/* ---- Indexing ---- */

static size_t sample_count(const member_list *list)
{
    return BUFFER_COUNT(list->samples, uint32_t);
}

static tw_status fail_label(slice stem, const char *ending, tw_error *error)
{
    char text[TW_KEY_BYTES / 4];
    return fail(error, TW_CORRUPT, "%s.%s does not hold a whole number",
                text_printable(stem, text, sizeof text), ending);
}

static tw_status add_cells(member_list *list, tw_error *error)
{
    file_index *x = list->index;
    for (unsigned i = 0; i < schema_count(&x->schema); i++) {
        schema_field(&x->schema, i)->is_inline =
            schema_field(&x->schema, i)->kind == TW_KIND_NUMBER;
    }
    for (size_t i = 0; i < sample_count(list); i++) {
        slice stem = members_stem(list, members_first(list, i));
        for (const archive_member *m = members_first(list, i); m; m = members_next(list, m)) {
            const field *f = schema_field(&x->schema, m->field);
            if (!f->is_inline) {
                TRY(index_add_cell(x, m->field, m->offset, m->size, error));
            } else if (m->is_number) {
                TRY(index_add_number(x, m->field, m->number, error));
            } else if (x->warning.size == 0) {
                tw_error note;
                (void)fail_label(stem, f->name, &note);
                buffer_printf(&x->warning, "%s, so its sample lacks that field", note.message);
            }
        }
        if (list->label_field >= 0) {
            TRY(index_add_number(x, (unsigned)list->label_field,
                                 BUFFER_ITEMS(list->labels, int64_t)[i], error));
        }
        TRY(index_end_row(x, stem, error));
    }
    return TW_OK;
}

/* Gives each sample the least offset of all members from it on, and one more for the end. */
static uint64_t *find_later_offsets(const member_list *list)
{
    size_t count = sample_count(list);
    uint64_t *least = malloc((count + 1) * sizeof *least);
    if (!least) {
        return NULL;
    }
    least[count] = UINT64_MAX;
    for (size_t i = count; i-- > 0;) {
        least[i] = least[i + 1];
        for (const archive_member *m = members_first(list, i); m; m = members_next(list, m)) {
            least[i] = MIN(least[i], m->offset);
        }
    }
    return least;
}

/* What the samples so far have come to. */
typedef struct group_writer {
    buffer notes;
    tw_row_group group;
    uint64_t bytes;
    uint64_t last_offset;
    uint64_t start; /* what offsets count from */
} group_writer;

static void write_sample(const member_list *list, size_t sample, uint64_t later_offset,
                         group_writer *w)
{
    schema *fields = &list->index->schema;
    const archive_member *first = members_first(list, sample);
    uint64_t members = 0;
    for (const archive_member *m = first; m; m = members_next(list, m), members++) {
        w->last_offset = MAX(w->last_offset, m->offset);
        w->bytes += m->size;
        w->group.size += m->packing == PACKING_ZIP ? m->span : m->size;
        schema_field(fields, m->field)->bytes += m->size;
    }
    if (w->group.rows++ == 0) {
        buffer_put_varint(&w->notes, schema_count(fields));
        for (unsigned i = 0; i < schema_count(fields); i++) {
            buffer_put_slice(&w->notes, slice_of(schema_field(fields, i)->name));
        }
    }
    schema_field(fields, schema_count(fields) - 1)->bytes += first->stem_size;
    int64_t label = list->label_field < 0 ? -1 : BUFFER_ITEMS(list->labels, int64_t)[sample];
    buffer_put_slice(&w->notes, members_stem(list, first));
    buffer_put_varint(&w->notes, (uint64_t)(label + 1));
    buffer_put_varint(&w->notes,
                      first->packing != PACKING_STREAMED || later_offset >= w->last_offset);
    buffer_put_varint(&w->notes, members);
    for (const archive_member *m = first; m; m = members_next(list, m)) {
        const uint64_t facts[] = {m->field,  m->packing, m->offset - w->start, m->size,
                                  m->method, m->crc,     m->packed_size,       m->span};
        for (size_t i = 0; i < (m->packing == PACKING_ZIP ? COUNT_OF(facts) : 4); i++) {
            buffer_put_varint(&w->notes, facts[i]);
        }
    }
}

static tw_status add_groups(member_list *list, const byte_stream *stream, tw_error *error)
{
    TRY(schema_add(&list->index->schema, &(field){KEY_FIELD, TW_KIND_TEXT}, error));
    bool is_streamed = members_first(list, 0)->packing == PACKING_STREAMED;
    uint64_t *later_offsets = find_later_offsets(list);
    tw_status status = later_offsets ? TW_OK : fail_memory(error);
    group_writer w = {0};
    group_cutter cutter = {stream};
    for (size_t i = 0; status == TW_OK && i < sample_count(list); i++) {
        write_sample(list, i, later_offsets[i + 1], &w);
        bool is_last = i + 1 == sample_count(list);
        access_point next;
        if (is_streamed && (is_last || group_cutter_find(&cutter, later_offsets[i + 1], &next))) {
            status = group_cutter_add(&cutter, list->index, w.group.rows, &w.notes,
                                      is_last ? NULL : &next, error);
        } else if (!is_streamed && (is_last || w.bytes >= GROUP_BYTES)) {
            status = w.notes.failed
                         ? fail_memory(error)
                         : index_add_group(list->index, w.group, buffer_slice(&w.notes), error);
        } else {
            continue;
        }
        w = (group_writer){{w.notes.data, 0, w.notes.capacity}, .start = cutter.start.position};
    }
    buffer_free(&w.notes);
    free(later_offsets);
    return status;
}

tw_status member_rows_index(member_list *list, const byte_stream *stream, tw_error *error)
{
    TRY(members_group(list, error));
    if (sample_count(list) == 0) {
        return TW_OK;
    }
    bool has_cells =
        members_first(list, 0)->packing == PACKING_PLAIN && !list->request->wants_groups;
    return has_cells ? add_cells(list, error) : add_groups(list, stream, error);
}

/* ---- Reading ---- */

/* A member that the chunk wants. */
typedef struct wanted {
    archive_member member; /* its `field` is the column */
    uint32_t row;
    size_t place; /* in `packed` */
} wanted;

typedef struct planned_row {
    slice stem;
    int64_t label;
} planned_row;

typedef struct group_reader {
    const group_request *request;
    cursor notes;
    buffer columns; /* an int for each field of the notes; -1 if it is not wanted */
    int key_column;
    int label_column;

    /* Of the chunk. */
    buffer rows;   /* a planned_row each */
    buffer wanted; /* in the rows' order, except while they are fetched */
    buffer ranges;
    buffer packed;

    byte_stream stream;
    zip_unpacker unpacker;
} group_reader;

static int column_of(const group_request *request, slice name)
{
    for (unsigned i = 0; i < request->field_count; i++) {
        if (slice_is(name, request->fields[i].name)) {
            return (int)i;
        }
    }
    return -1;
}

static uint64_t bytes_to_fetch(const archive_member *m)
{
    return m->packing == PACKING_ZIP ? m->span : m->size;
}

/* Takes a sample from the notes, and adds what its wanted members take to `*bytes`. */
static tw_status plan_row(group_reader *r, uint64_t *bytes, bool *may_end, tw_error *error)
{
    cursor *c = &r->notes;
    uint32_t row = (uint32_t)BUFFER_COUNT(r->rows, planned_row);
    planned_row planned = {cursor_slice(c)};
    planned.label = (int64_t)(cursor_varint(c) - 1);
    buffer_append(&r->rows, &planned, sizeof planned);
    *may_end = cursor_varint(c);
    *bytes += sizeof(value_span) * (r->request->field_count + 1);
    for (uint64_t left = cursor_varint(c); left > 0 && !c->failed; left--) {
        uint64_t number = cursor_varint(c);
        uint64_t kind = cursor_varint(c);
        wanted w = {{.offset = cursor_varint(c), .packing = (packing)kind}, row};
        w.member.size = cursor_varint(c);
        if (kind == PACKING_ZIP) {
            w.member.method = (uint16_t)cursor_varint(c);
            w.member.crc = (uint32_t)cursor_varint(c);
            w.member.packed_size = cursor_varint(c);
            w.member.span = cursor_varint(c);
        }
        c->failed |= number >= BUFFER_COUNT(r->columns, int) || kind > PACKING_ZIP ||
                     (w.member.offset | w.member.size | w.member.span) > GIB * GIB;
        if (!c->failed && BUFFER_ITEMS(r->columns, int)[number] >= 0) {
            w.member.field = (uint32_t)BUFFER_ITEMS(r->columns, int)[number];
            buffer_append(&r->wanted, &w, sizeof w);
            *bytes = MIN(*bytes + MAX(w.member.size, w.member.span), GIB * GIB);
        }
    }
    if (c->failed) {
        return fail(error, TW_CORRUPT, "the manifest's list of its members is damaged");
    }
    return r->rows.failed || r->wanted.failed ? fail_memory(error) : TW_OK;
}

tw_status member_rows_open(const group_request *request, void **state, tw_error *error)
{
    group_reader *r = *state = calloc(1, sizeof *r);
    if (!r) {
        return fail_memory(error);
    }
    r->request = request;
    r->notes = (cursor){stream_group_notes(request)};
    r->key_column = column_of(request, slice_of(KEY_FIELD));
    r->label_column = column_of(request, slice_of("label"));
    for (uint64_t left = cursor_varint(&r->notes); left > 0 && !r->notes.failed; left--) {
        buffer_append(&r->columns, &(int){column_of(request, cursor_slice(&r->notes))},
                      sizeof(int));
    }
    for (uint64_t i = 0; i < request->first; i++) {
        buffer_clear(&r->rows);
        buffer_clear(&r->wanted);
        TRY(plan_row(r, &(uint64_t){0}, &(bool){0}, error));
    }
    return r->columns.failed ? fail_memory(error) : TW_OK;
}

static tw_status plan_chunk(group_reader *r, tw_error *error)
{
    buffer_clear(&r->rows);
    buffer_clear(&r->wanted);
    uint64_t enough = MIN(ROWS_USUAL_BYTES, r->request->bytes_max / 2);
    uint64_t bytes = 0;
    for (bool may_end = false; !may_end || (bytes < enough && r->notes.rest.size > 0);) {
        uint64_t before = bytes;
        bool is_entangled = !may_end && before > 0;
        TRY(plan_row(r, &bytes, &may_end, error));
        if (bytes - before > r->request->bytes_max) {
            return fail(error, TW_NO_MEMORY,
                        "a sample of %" PRIu64 " bytes does not fit the memory budget",
                        bytes - before);
        }
        if (is_entangled && bytes > r->request->bytes_max) {
            return fail(error, TW_NO_MEMORY,
                        "the members of its samples lie further apart than the memory budget "
                        "holds; decompress the archive, or pack it with `tar --sort=name`");
        }
    }
    return TW_OK;
}

static int compare_offsets(const void *a, const void *b)
{
    return ORDER(((const wanted *)a)->member.offset, ((const wanted *)b)->member.offset);
}

static int compare_rows(const void *a, const void *b)
{
    return ORDER(((const wanted *)a)->row, ((const wanted *)b)->row);
}

static tw_status fetch_streamed(group_reader *r, wanted *members, size_t count, tw_error *error)
{
    byte_stream *s = &r->stream;
    if (!s->file) {
        TRY(stream_group_open(s, r->request, error));
    }
    for (wanted *w = members; w < members + count; w++) {
        bool reached = false;
        if (w->member.offset >= s->position) {
            TRY(byte_stream_seek(s, w->member.offset, &reached, error));
            TRY(byte_stream_need(s, w->member.size, error));
        }
        if (!reached || s->window.size < w->member.size) {
            return fail(error, TW_CHANGED, "the archive is shorter than it was");
        }
        w->place = r->packed.size;
        buffer_append(&r->packed, s->window.data, w->member.size);
    }
    return r->packed.failed ? fail_memory(error) : TW_OK;
}

static tw_status fetch_ranges(group_reader *r, wanted *members, size_t count, tw_error *error)
{
    buffer_clear(&r->ranges);
    tw_range *last = NULL;
    size_t last_place = 0;
    for (wanted *w = members; w < members + count; w++) {
        if (!last || w->member.offset > last->offset + last->size + GAP_BYTES_MAX) {
            last_place += last ? last->size : 0;
            if (!(last = BUFFER_PUSH(&r->ranges, tw_range))) {
                return fail_memory(error);
            }
            *last = (tw_range){w->member.offset};
        }
        w->place = last_place + (w->member.offset - last->offset);
        last->size = MAX(last->size, w->member.offset - last->offset + bytes_to_fetch(&w->member));
    }
    char *place = buffer_extend(&r->packed, last_place + (last ? last->size : 0) + 1);
    if (!place) {
        return fail_memory(error);
    }
    tw_range *ranges = BUFFER_ITEMS(r->ranges, tw_range);
    for (size_t i = 0; i < BUFFER_COUNT(r->ranges, tw_range); place += ranges[i++].size) {
        ranges[i].memory = place;
    }
    return tw_file_read(r->request->file, ranges, BUFFER_COUNT(r->ranges, tw_range), error);
}

/* Brings the wanted members into `packed`, as the archive has them. */
static tw_status fetch(group_reader *r, tw_error *error)
{
    wanted *members = BUFFER_ITEMS(r->wanted, wanted);
    size_t count = BUFFER_COUNT(r->wanted, wanted);
    if (count == 0) {
        return TW_OK;
    }
    buffer_clear(&r->packed);
    qsort(members, count, sizeof *members, compare_offsets);
    TRY(members->member.packing == PACKING_STREAMED ? fetch_streamed(r, members, count, error)
                                                    : fetch_ranges(r, members, count, error));
    qsort(members, count, sizeof *members, compare_rows);
    return TW_OK;
}

/* TW_CORRUPT if the member is damaged. */
static tw_status set_member(group_reader *r, const wanted *w, slice stem, rows *out,
                            tw_error *error)
{
    const field *f = &r->request->fields[w->member.field];
    buffer *data = &out->columns[w->member.field].data;
    size_t start = data->size;
    slice packed = {r->packed.data + w->place, bytes_to_fetch(&w->member)};
    const archive_member *m = &w->member;
    zip_entry entry = {.packed_size = m->packed_size, m->size, m->crc, m->method};
    if (m->packing != PACKING_ZIP) {
        buffer_add(data, packed);
    } else if (zip_unpack(&r->unpacker, &entry, packed, data, error) != TW_OK) {
        error_prefix(error, "%.*s.%s", SLICE_ARG(stem), f->name);
        return error->status;
    }
    if (f->kind == TW_KIND_NUMBER && !data->failed) {
        int64_t number = 0;
        if (!member_parse_label(slice_from(buffer_slice(data), start), &number)) {
            return fail_label(stem, f->name, error);
        }
        data->size = start;
        buffer_append(data, &number, sizeof number);
    }
    rows_set_tail(out, w->member.field, start);
    return TW_OK;
}

tw_status member_rows_next(void *state, rows *out, tw_error *error)
{
    group_reader *r = state;
    TRY(plan_chunk(r, error));
    TRY(fetch(r, error));
    const wanted *members = BUFFER_ITEMS(r->wanted, wanted);
    size_t next = 0;
    for (uint32_t i = 0; i < BUFFER_COUNT(r->rows, planned_row); i++) {
        const planned_row *row = &BUFFER_ITEMS(r->rows, planned_row)[i];
        if (r->key_column >= 0) {
            rows_set(out, (unsigned)r->key_column, row->stem);
        }
        if (r->label_column >= 0 && row->label >= 0) {
            rows_set(out, (unsigned)r->label_column,
                     (slice){(const char *)&row->label, sizeof row->label});
        }
        tw_error fault;
        tw_status status = TW_OK;
        for (; next < BUFFER_COUNT(r->wanted, wanted) && members[next].row == i; next++) {
            if (status == TW_OK) {
                status = set_member(r, &members[next], row->stem, out, &fault);
            }
        }
        if (status != TW_OK && status != TW_CORRUPT) {
            return error_copy(error, &fault);
        }
        TRY(status == TW_OK ? rows_end(out, error) : rows_end_bad(out, fault.message, error));
    }
    return TW_OK;
}

void member_rows_close(void *state)
{
    group_reader *r = state;
    buffer_free(&r->columns);
    buffer_free(&r->rows);
    buffer_free(&r->wanted);
    buffer_free(&r->ranges);
    buffer_free(&r->packed);
    byte_stream_close(&r->stream);
    zip_unpacker_close(&r->unpacker);
    free(r);
}
