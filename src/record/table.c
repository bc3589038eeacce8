/* The file is parsed a chunk at a time into a queue of rows. That gives the look ahead that finds
 * the delimiter and the header, and that shows how the file spells numbers and dates. */
#include "record/table.h"

#include "base/buffer.h"
#include "base/csv_feed.h"
#include "base/text.h"
#include "record/cell.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define CHUNK_BYTES (2 * TABLE_ROW_MAX_BYTES)
#define ABSENT SIZE_MAX

/* Its cells lie in `cells`, each a size_t, the bytes and a NUL. */
typedef struct row {
    size_t start;
    size_t width;
    size_t filled; /* up to the last cell that is not empty */
    uint64_t line;
    bool unended;
    bool has_open_quote; /* a cell goes on past a stray quote, into other lines */
} row;

typedef struct place {
    size_t index;
    unsigned conventions;
} place;

struct table {
    FILE *file;
    const char *name;
    const table_column *columns;
    size_t count;
    buffer chunk;
    bool ended;

    struct csv_parser parser;
    buffer cells;
    buffer rows;
    row growing;
    uint64_t line;
    bool after_return;
    bool has_stray_quote; /* within the quotes of the cell that is being parsed */
    bool in_quotes;       /* at the file's end */

    buffer header_cells;
    row header;
    slice headings[TABLE_WIDTH_MAX];

    size_t next;
    row current;
    slice values[TABLE_WIDTH_MAX];
    place places[];
};

static void on_cell(void *data, size_t size, void *context)
{
    table *t = context;
    slice text = size ? (slice){data, size} : slice_of("");
    uint64_t first_line = t->line;
    for (size_t i = 0; i < size; i++) {
        t->line +=
            text.data[i] == '\r' || (text.data[i] == '\n' && (!i || text.data[i - 1] != '\r'));
    }
    t->growing.has_open_quote |= t->has_stray_quote && t->line > first_line;
    t->has_stray_quote = false;
    text = size ? cell_tidy(data, strnlen(text.data, size)) : text;
    if (++t->growing.width <= TABLE_WIDTH_MAX) {
        buffer_append(&t->cells, &text.size, sizeof text.size);
        buffer_add(&t->cells, text);
        buffer_add_byte(&t->cells, '\0');
    }
    t->growing.filled = text.size ? t->growing.width : t->growing.filled;
}

static void on_row(int end, void *context)
{
    table *t = context;
    t->line += !(end == '\n' && t->after_return && t->growing.width == 0);
    t->after_return = end == '\r';
    t->growing.unended = end < 0;
    if (t->growing.filled > 0) {
        buffer_append(&t->rows, &t->growing, sizeof t->growing);
    } else {
        t->cells.size = t->growing.start;
    }
    t->growing = (row){.start = t->cells.size, .line = t->line};
}

static void on_stray_quote(bool is_in_quotes, void *context)
{
    ((table *)context)->has_stray_quote |= is_in_quotes;
}

static void split(const buffer *cells, row *r, slice *values)
{
    r->width = MIN(r->width, TABLE_WIDTH_MAX);
    const char *at = cells->data + r->start;
    for (size_t i = 0; i < r->width; i++) {
        memcpy(&values[i].size, at, sizeof(size_t));
        values[i].data = at + sizeof(size_t);
        at = values[i].data + values[i].size + 1;
    }
}

static void load_row(table *t, size_t number)
{
    t->current = BUFFER_ITEMS(t->rows, row)[number];
    split(&t->cells, &t->current, t->values);
}

static tw_status read_chunk(table *t, tw_error *error)
{
    t->chunk.size = fread(t->chunk.data, 1, CHUNK_BYTES, t->file);
    t->ended = t->chunk.size < CHUNK_BYTES;
    return ferror(t->file) ? fail_errno(error, errno, "%s", t->name) : TW_OK;
}

static tw_status parse(table *t, slice text, tw_error *error)
{
    static const csv_handlers handlers = {on_cell, on_row, on_stray_quote};
    bool whole = csv_feed(&t->parser, text, &handlers, t);
    if (t->ended) {
        /* The strict ending only tells of an open quote; the lenient one hands over the row. */
        t->in_quotes = csv_fini(&t->parser, on_cell, on_row, t) != 0;
        csv_set_opts(&t->parser, CSV_REPALL_NL);
        csv_fini(&t->parser, on_cell, on_row, t);
    }
    return whole && !t->cells.failed && !t->rows.failed ? TW_OK : fail_memory(error);
}

static int is_space(unsigned char byte)
{
    return byte == ' ';
}

static tw_status parse_start(table *t, slice text, char delimiter, tw_error *error)
{
    csv_free(&t->parser);
    csv_init(&t->parser, CSV_FEED_OPTIONS);
    csv_set_delim(&t->parser, (unsigned char)delimiter);
    csv_set_space_func(&t->parser, is_space);
    csv_set_blk_size(&t->parser, 16 * KIB);
    buffer_clear(&t->cells);
    buffer_clear(&t->rows);
    t->line = 1;
    t->growing = (row){.line = 1};
    t->after_return = t->has_stray_quote = t->in_quotes = false;
    return parse(t, text, error);
}

/* A heading may have a remark after it, as in "Latency (ms)". */
static bool heading_is(slice heading, slice name, bool loosely)
{
    heading.size = loosely ? strcspn(heading.data, "([") : heading.size;
    return heading.size > 0 && cell_names_match(heading, name);
}

/* Where the row in hand has a column's name. `*again` is where it has that a second time. */
static size_t find_column(const table *t, const char *names, size_t *again)
{
    size_t found = *again = ABSENT;
    for (int pass = 0; pass < 3; pass++) {
        for (slice rest = slice_of(names ? names : ""); found == ABSENT && rest.size > 0;) {
            slice name = text_cut(&rest, '|');
            for (size_t i = 0; i < t->current.width; i++) {
                if (pass ? heading_is(t->values[i], name, pass == 2)
                         : slice_equal(t->values[i], name)) {
                    *(found == ABSENT ? &found : again) = i;
                }
            }
        }
    }
    return found;
}

/* More for the row that is more like the header. */
static size_t score_row(const table *t)
{
    size_t score = 0;
    for (size_t i = 0, again = 0; i < t->count; i++) {
        if (find_column(t, t->columns[i].names, &again) != ABSENT) {
            score += t->columns[i].required ? t->count + 1 : 1;
        }
    }
    return score * (TABLE_WIDTH_MAX + 1) + (score ? 0 : MIN(t->current.filled, TABLE_WIDTH_MAX));
}

static tw_status find_header(table *t, slice text, tw_error *error)
{
    char named[2] = {0};
    slice first = text;
    if ((text_skip(&first, "sep=") || text_skip(&first, "\"sep=")) && first.size > 0) {
        named[0] = first.data[0];
    }
    const char *delimiters = named[0] ? named : ",;\t";
    char best_delimiter = delimiters[0];
    size_t best = 0;
    for (const char *d = delimiters; *d; d++) {
        TRY(parse_start(t, text, *d, error));
        for (size_t i = 0; i < MIN(BUFFER_COUNT(t->rows, row), TABLE_TITLE_ROWS_MAX + 1); i++) {
            load_row(t, i);
            size_t score = score_row(t);
            if (score > best) {
                best = score;
                best_delimiter = *d;
                t->next = i + 1;
            }
        }
    }
    return parse_start(t, text, best_delimiter, error);
}

static tw_status fail_column(const table *t, const char *names, tw_error *error)
{
    buffer found = {0};
    for (size_t i = 0; i < MIN(t->header.filled, MIN(t->header.width, 40)); i++) {
        buffer_printf(&found, "%s%.60s", found.size ? ", " : "", t->headings[i].data);
    }
    error_set(error, TW_INVALID, "%s has no column \"%.*s\"; line %" PRIu64 " has: %s", t->name,
              (int)strcspn(names, "|"), names, t->header.line, buffer_text(&found));
    buffer_free(&found);
    return TW_INVALID;
}

static tw_status take_header(table *t, tw_error *error)
{
    load_row(t, t->next - 1);
    t->header = t->current;
    buffer_add(&t->header_cells, buffer_slice(&t->cells));
    if (t->header_cells.failed) {
        return fail_memory(error);
    }
    split(&t->header_cells, &t->header, t->headings);
    if (t->header.filled > TABLE_WIDTH_MAX) {
        return fail(error, TW_INVALID, "%s has over %d columns", t->name, TABLE_WIDTH_MAX);
    }
    for (size_t i = 0, again = 0; i < t->count; i++) {
        t->places[i].index = find_column(t, t->columns[i].names, &again);
        if (again != ABSENT) {
            return fail(error, TW_INVALID, "%s, line %" PRIu64 ": two columns are named \"%.60s\"",
                        t->name, t->header.line, t->headings[again].data);
        }
        if (t->places[i].index == ABSENT && t->columns[i].required) {
            return fail_column(t, t->columns[i].names, error);
        }
    }
    return TW_OK;
}

/* Once a column has shown a convention, later chunks are not searched for the opposite one. */
static void learn_conventions(table *t)
{
    for (size_t c = 0; c < t->count; c++) {
        bool open = t->places[c].index != ABSENT && !t->places[c].conventions;
        for (size_t i = t->next; open && i < MIN(BUFFER_COUNT(t->rows, row), t->next + 2000); i++) {
            load_row(t, i);
            t->places[c].conventions |= cell_convention(table_cell(t, c));
        }
    }
}

static tw_status fail_long_row(const table *t, uint64_t line, tw_error *error)
{
    return fail(error, TW_INVALID,
                "%s, line %" PRIu64 ": the row is over %d KiB long; is a quote left open?", t->name,
                line, (int)(TABLE_ROW_MAX_BYTES / KIB));
}

static tw_status start(table *t, tw_error *error)
{
    if (!buffer_reserve(&t->chunk, CHUNK_BYTES)) {
        return fail_memory(error);
    }
    TRY(read_chunk(t, error));
    slice text = buffer_slice(&t->chunk);
    text_skip(&text, "\xef\xbb\xbf");
    if (memchr(text.data, '\0', MIN(text.size, 16))) {
        return fail(error, TW_INVALID, "%s is not text in UTF-8; save it as \"CSV UTF-8\"",
                    t->name);
    }
    TRY(find_header(t, text, error));
    if (t->next == 0) {
        return t->ended ? fail(error, TW_INVALID, "%s is empty", t->name)
                        : fail_long_row(t, t->growing.line, error);
    }
    TRY(take_header(t, error));
    learn_conventions(t);
    return TW_OK;
}

tw_status table_open(FILE *file, const char *name, const table_column *columns, size_t count,
                     table **opened, tw_error *error)
{
    table *t = *opened = calloc(1, sizeof *t + count * sizeof(place));
    if (!t) {
        return fail_memory(error);
    }
    t->file = file;
    t->name = name;
    t->columns = columns;
    t->count = count;
    tw_status status = start(t, error);
    if (status != TW_OK) {
        table_close(t);
        *opened = NULL;
    }
    return status;
}

void table_close(table *t)
{
    if (t) {
        csv_free(&t->parser);
        buffer_free(&t->chunk);
        buffer_free(&t->cells);
        buffer_free(&t->rows);
        buffer_free(&t->header_cells);
        free(t);
    }
}

const char *table_heading(const table *t, size_t column)
{
    size_t index = t->places[column].index;
    return index == ABSENT ? NULL : t->headings[index].data;
}

const char *table_other_heading(const table *t, size_t *at)
{
    while (*at < t->header.filled) {
        size_t index = (*at)++;
        bool taken = t->headings[index].size == 0;
        for (size_t i = 0; i < t->count; i++) {
            taken |= t->places[i].index == index;
        }
        if (!taken) {
            return t->headings[index].data;
        }
    }
    return NULL;
}

static tw_status refill(table *t, tw_error *error)
{
    size_t kept = t->cells.size - t->growing.start;
    if (kept + t->parser.entry_pos > TABLE_ROW_MAX_BYTES) {
        return fail_long_row(t, t->growing.line, error);
    }
    memmove(t->cells.data, t->cells.data + t->growing.start, kept);
    t->cells.size = kept;
    t->growing.start = t->rows.size = t->next = 0;
    TRY(read_chunk(t, error));
    TRY(parse(t, buffer_slice(&t->chunk), error));
    learn_conventions(t);
    return TW_OK;
}

static bool holds_no_data(const table *t)
{
    static const char *const sums[] = {"total", "totals", "grand total", "sum", "average"};
    slice first = t->values[0];
    if (t->current.width == 1 && t->header.filled > 1 &&
        (first.data[0] == '#' || slice_starts_with(first, slice_of("```")))) {
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        if (text_matches(first, sums[i])) {
            return true;
        }
    }
    bool repeats = t->current.filled == t->header.filled;
    for (size_t i = 0; repeats && i < t->header.filled; i++) {
        slice value = t->values[i];
        text_skip(&value, "\xef\xbb\xbf");
        repeats = slice_equal(value, t->headings[i]);
    }
    return repeats;
}

static tw_status check_row(const table *t, tw_error *error)
{
    const row *r = &t->current;
    slice last = t->values[r->width - 1];
    if ((size_t)(last.data + last.size - t->values[0].data) > TABLE_ROW_MAX_BYTES) {
        return fail_long_row(t, r->line, error);
    }
    if (r->filled > t->header.width) {
        return fail(error, TW_INVALID,
                    "%s, line %" PRIu64 ": %zu cells under a header of %zu; put quotes around a "
                    "cell that has a \"%c\" in it",
                    t->name, r->line, r->filled, t->header.width, t->parser.delim_char);
    }
    if (r->has_open_quote || (r->unended && t->in_quotes && t->line > r->line + 1)) {
        return fail(error, TW_INVALID, "%s, line %" PRIu64 ": a quote is left open", t->name,
                    r->line);
    }
    for (size_t i = 0; !table_row_is_cut_off(t) && i < t->count; i++) {
        if (!text_is_utf8(table_cell(t, i))) {
            return table_fail(t, i, "is not UTF-8; save the file as \"CSV UTF-8\"", error);
        }
    }
    return TW_OK;
}

tw_status table_next(table *t, bool *found, tw_error *error)
{
    for (*found = false; !*found;) {
        if (t->next < BUFFER_COUNT(t->rows, row)) {
            load_row(t, t->next++);
            *found = !holds_no_data(t);
        } else if (t->ended) {
            return TW_OK;
        } else {
            TRY(refill(t, error));
        }
    }
    return check_row(t, error);
}

uint64_t table_line(const table *t)
{
    return t->current.line;
}

bool table_row_is_unended(const table *t)
{
    return t->current.unended;
}

bool table_row_is_cut_off(const table *t)
{
    return t->current.unended && (t->in_quotes || t->current.width < t->header.filled);
}

uint64_t table_row_digest(const table *t)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < t->current.filled; i++) {
        digest = mix64(digest + cell_digest(t->values[i]));
    }
    return digest;
}

slice table_cell(const table *t, size_t column)
{
    size_t index = t->places[column].index;
    return index < t->current.width ? t->values[index] : slice_of("");
}

tw_status table_fail(const table *t, size_t column, const char *problem, tw_error *error)
{
    const char *heading = table_heading(t, column);
    return fail(error, TW_INVALID, "%s, line %" PRIu64 ": %.60s \"%.60s\" %s", t->name,
                t->current.line, heading ? heading : "", table_cell(t, column).data, problem);
}

/* The column's own convention of this sort, else that of the other columns. */
static unsigned convention_of(const table *t, size_t column, unsigned sort)
{
    unsigned own = t->places[column].conventions & sort;
    unsigned all = 0;
    for (size_t i = 0; !own && i < t->count; i++) {
        all |= t->places[i].conventions & sort;
    }
    return own | all;
}

static bool same_word(slice a, slice b)
{
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

static bool names_unit(const char *names, slice unit)
{

    for (slice rest = slice_of(names); rest.size > 0;) {
        slice part = {rest.data, strcspn(rest.data, "|_ ()[]")};
        if (same_word(part, unit) || same_word(part, cell_unit_name(unit))) {
            return true;
        }
        rest = slice_from(rest, MIN(rest.size, part.size + 1));
    }
    return false;
}

tw_status table_number(const table *t, size_t column, double *value, tw_error *error)
{
    slice text = table_cell(t, column);
    *value = NAN;
    if (cell_is_missing(text)) {
        return TW_OK;
    }
    slice unit = cell_cut_unit(&text);
    if (unit.size > 0 && !names_unit(t->columns[column].names, unit) &&
        !names_unit(table_heading(t, column), unit)) {
        return table_fail(t, column,
                          text.size ? "is not a number in the column's unit" : "is not a number",
                          error);
    }
    return table_number_in(t, column, text, value, error);
}

tw_status table_number_in(const table *t, size_t column, slice digits, double *value,
                          tw_error *error)
{
    unsigned conventions = convention_of(t, column, CONVENTION_MARKS);
    /* Those who write decimal commas save with semicolons. */
    if (!conventions && t->parser.delim_char != ';' && memchr(digits.data, '.', digits.size)) {
        conventions = CONVENTION_POINT;
    }
    cell_reading reading = cell_number(digits, conventions, value);
    if (reading == CELL_MALFORMED) {
        return table_fail(t, column, "is not a number", error);
    }
    return reading == CELL_READ
               ? TW_OK
               : table_fail(t, column,
                            "may have a fraction or thousands; write it with no thousands mark, or "
                            "with a fourth decimal",
                            error);
}

tw_status table_time(const table *t, size_t column, int64_t *ns, tw_error *error)
{
    slice text = table_cell(t, column);
    *ns = TABLE_NO_TIME;
    if (cell_is_missing(text)) {
        return TW_OK;
    }
    unsigned conventions =
        convention_of(t, column, CONVENTION_MARKS) | convention_of(t, column, CONVENTION_ORDERS);
    cell_reading reading = cell_time(text, conventions, ns);
    if (reading == CELL_AMBIGUOUS) {
        return table_fail(t, column, "may have the day or the month first; write it as YYYY-MM-DD",
                          error);
    }
    return reading == CELL_READ
               ? TW_OK
               : table_fail(t, column, "is not a date like 2026-01-31 or 2026-01-31 09:30:00",
                            error);
}
