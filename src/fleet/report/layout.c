#include "fleet/report/layout.h"

#include "base/text.h"
#include "fleet/report/markup.h"

#include <stdarg.h>

#define COLUMNS_MAX 12
#define LINE_WIDTH 100

/* How each type of text is marked. */
static const struct {
    const char *lead; /* on a terminal */
    const char *tag;
} styles[] = {
    [BLOCK_HEADING] = {"== ", "h2"},
    [BLOCK_SUBHEADING] = {"-- ", "h3"},
    [BLOCK_NOTE] = {"  ", "p"},
    [BLOCK_ITEM] = {"  * ", "li"},
};

void layout_add(layout *l, block_type type, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    bool made = vasprintf(&text, format, arguments) >= 0;
    va_end(arguments);
    block b = {type, pool_adopt(&l->pool, made ? text : NULL)};
    LIST_ADD(l->blocks, b);
}

void layout_add_chart(layout *l, chart_fn *chart, const void *subject)
{
    block b = {BLOCK_CHART, "", chart, subject};
    LIST_ADD(l->blocks, b);
}

static tw_status finish(layout *l, tw_error *error)
{
    bool failed = l->blocks.failed || l->pool.failed;
    buffer_free(&l->blocks);
    pool_free(&l->pool);
    return failed ? fail_memory(error) : TW_OK;
}

/* The rows that follow a block. */
static size_t count_rows(const layout *l, const block *b)
{
    const block *end = BUFFER_ITEMS(l->blocks, block) + BUFFER_COUNT(l->blocks, block);
    size_t count = 0;
    while (b + count + 1 < end && b[count + 1].type == BLOCK_ROW) {
        count++;
    }
    return count;
}

typedef struct cell {
    slice text;
    bool right;
    bool prose;
} cell;

/* Row 0 is the headings. Returns the number of cells. */
static size_t split_row(const block *table, size_t row, cell cells[COLUMNS_MAX])
{
    slice headings = slice_of(table->text);
    size_t count = 0;
    for (slice rest = slice_of(table[row].text); rest.size > 0 && count < COLUMNS_MAX; count++) {
        slice heading = text_cut(&headings, '\t');
        slice own = text_cut(&rest, '\t');
        bool right = text_skip(&heading, ">");
        bool prose = text_skip(&heading, "~");
        cells[count] = (cell){row ? own : heading, right, prose};
    }
    return count;
}

static int width_of(slice text)
{
    int width = 0;
    for (size_t i = 0; i < text.size; i++) {
        width += (text.data[i] & 0xc0) != 0x80;
    }
    return width;
}

static void print_table(FILE *out, const block *table, size_t rows)
{
    int widths[COLUMNS_MAX] = {0};
    cell cells[COLUMNS_MAX];
    for (size_t row = 0; row <= rows; row++) {
        for (size_t i = split_row(table, row, cells); i-- > 0;) {
            widths[i] = MAX(widths[i], width_of(cells[i].text));
        }
    }
    fputc('\n', out);
    for (size_t row = 0; row <= rows; row++) {
        int owed = 0;
        for (size_t i = 0, count = split_row(table, row, cells); i < count; i++) {
            int spare = widths[i] - width_of(cells[i].text);
            fprintf(out, "%*s%.*s", owed + 2 + (cells[i].right ? spare : 0), "",
                    SLICE_ARG(cells[i].text));
            owed = cells[i].right ? 0 : spare;
        }
        fputc('\n', out);
    }
}

static void print_wrapped(FILE *out, const char *lead, const char *text)
{
    int indent = fprintf(out, "%s", lead);
    int used = indent;
    for (slice rest = slice_of(text); rest.size > 0;) {
        slice one = text_cut(&rest, ' ');
        if (used > indent && used + 1 + width_of(one) > LINE_WIDTH) {
            used = fprintf(out, "\n%*s", indent, "") - 1;
        }
        fprintf(out, "%s%.*s", used > indent ? " " : "", SLICE_ARG(one));
        used += (used > indent) + width_of(one);
    }
    fputc('\n', out);
}

tw_status layout_write_text(FILE *out, layout *l, tw_error *error)
{
    const block *before = NULL; /* the last that was printed */
    FOR_EACH (const block, b, l->blocks) {
        if (b->type == BLOCK_TABLE && count_rows(l, b) > 0) {
            print_table(out, b, count_rows(l, b));
        } else if (b->type == BLOCK_HEADING || b->type == BLOCK_SUBHEADING) {
            fprintf(out, "%s%s%s\n", before ? "\n" : "", styles[b->type].lead, b->text);
        } else if (b->type == BLOCK_NOTE || b->type == BLOCK_ITEM) {
            fputs(before && before->type == BLOCK_TABLE ? "\n" : "", out);
            print_wrapped(out, styles[b->type].lead, b->text);
        } else {
            continue;
        }
        before = b;
    }
    return finish(l, error);
}

static void write_html_table(FILE *out, const block *table, size_t rows)
{
    static const char *const tags[2][3] = {{"th", "th class=\"n\"", "th class=\"prose\""},
                                           {"td", "td class=\"n\"", "td class=\"prose\""}};
    fprintf(out, "<div class=\"scroll\" tabindex=\"0\"><table%s>\n",
            strchr(table->text, '~') ? " class=\"wide\"" : "");
    for (size_t row = 0; row <= rows; row++) {
        cell cells[COLUMNS_MAX];
        fputs("<tr>", out);
        for (size_t i = 0, count = split_row(table, row, cells); i < count; i++) {
            html_element(out, tags[row > 0][cells[i].prose ? 2 : cells[i].right], cells[i].text);
        }
        fputs("</tr>\n", out);
    }
    fputs("</table></div>", out);
}

tw_status layout_write_html(FILE *out, layout *l, tw_error *error)
{
    bool in_list = false;
    FOR_EACH (const block, b, l->blocks) {
        if (in_list != (b->type == BLOCK_ITEM)) {
            in_list = !in_list;
            fputs(in_list ? "<ul>" : "</ul>", out);
        }
        if (b->type < COUNT_OF(styles)) {
            html_element(out, styles[b->type].tag, slice_of(b->text));
        } else if (b->type == BLOCK_CHART) {
            b->chart(out, b->subject, &l->pool);
        } else if (b->type == BLOCK_TABLE && count_rows(l, b) > 0) {
            write_html_table(out, b, count_rows(l, b));
        }
        fputs(b->type == BLOCK_ROW ? "" : "\n", out);
    }
    fputs(in_list ? "</ul>" : "", out);
    return finish(l, error);
}
