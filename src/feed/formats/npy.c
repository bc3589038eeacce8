#include "feed/formats/npy.h"

#include "base/buffer.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

#define MAGIC "\x93NUMPY"

uint64_t array_bytes(const array_type *t)
{
    uint64_t bytes = t->dtype->bytes;
    for (uint32_t i = 0; i < t->rank; i++) {
        if (__builtin_mul_overflow(bytes, (uint64_t)t->shape[i], &bytes) || bytes > GIB * GIB) {
            return UINT64_MAX;
        }
    }
    return bytes;
}

bool array_equal(const array_type *a, const array_type *b)
{
    return a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

const char *array_text(const array_type *t, char text[ARRAY_TEXT_BYTES])
{
    char *end = text + sprintf(text, "%s (", t->dtype->name);
    for (uint32_t i = 0; i < t->rank; i++) {
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", t->shape[i]);
    }
    stpcpy(end, t->rank == 1 ? ",)" : ")");
    return text;
}

array_type array_row(const array_type *whole)
{
    array_type row = {whole->dtype, whole->rank - (whole->rank > 0)};
    memcpy(row.shape, whole->shape + 1, row.rank * sizeof *row.shape);
    return row;
}

bool array_can_cut(const array_type *whole, const array_type *sample)
{
    array_type row = array_row(whole);
    return whole->rank > 0 &&
           (array_equal(&row, sample) || (whole->rank == 1 && whole->dtype == sample->dtype));
}

tw_status array_fail_other(const array_type *found, const array_type *sample, tw_error *error)
{
    char texts[2][ARRAY_TEXT_BYTES];
    return fail(error, TW_INVALID, "the array is %s, but the samples are %s",
                array_text(found, texts[0]), array_text(sample, texts[1]));
}

bool npy_has_magic(slice start)
{
    return slice_starts_with(start, slice_of(MAGIC));
}

/* The header is a Python dict. Gives the text from a key's value on. */
static slice value_of(slice header, const char *key)
{
    const char *at = memmem(header.data, header.size, key, strlen(key));
    slice rest = slice_from(header, at ? (size_t)(at - header.data) : header.size);
    text_cut(&rest, ':');
    return text_trim(rest);
}

static tw_status read_dtype(slice value, array_type *t, const char **big_endian_mark,
                            tw_error *error)
{
    slice code = {"", 0};
    if (text_skip(&value, "'") || text_skip(&value, "\"")) {
        code = text_cut(&value, value.data[-1]);
    }
    uint64_t bytes = 0;
    bool plain = code.size >= 3 && code.data[1] != 'B' && text_number(slice_from(code, 2), &bytes);
    t->dtype = plain ? dtype_of(code.data[1], bytes) : NULL;
    if (!t->dtype) {
        return fail(error, TW_UNSUPPORTED, "the array holds something other than plain numbers");
    }
    *big_endian_mark = code.data[0] == '>' && bytes > 1 ? code.data : NULL;
    return TW_OK;
}

static bool read_shape(slice value, array_type *t)
{
    if (!text_skip(&value, "(")) {
        return false;
    }
    t->rank = 0;
    for (slice rest = text_trim(text_cut(&value, ')')); rest.size > 0; rest = text_trim(rest)) {
        slice side = text_trim(text_cut(&rest, ','));
        side.size -= slice_ends_with(side, slice_of("L")); /* as Python 2 wrote it */
        uint64_t number = 0;
        if (t->rank == COUNT_OF(t->shape) || !text_number(side, &number) || number > INT64_MAX) {
            return false;
        }
        t->shape[t->rank++] = (int64_t)number;
    }
    return true;
}

tw_status npy_read_header(slice start, npy_header *h, tw_error *error)
{
    *h = (npy_header){0};
    array_type *t = &h->type;
    if (!npy_has_magic(start)) {
        return fail(error, TW_CORRUPT, "this is not a .npy file");
    }
    cursor c = {slice_from(start, strlen(MAGIC)), false};
    uint8_t version[2];
    uint32_t size = 0;
    cursor_copy(&c, version, sizeof version);
    cursor_copy(&c, &size, version[0] == 1 ? 2 : 4);
    slice header = cursor_bytes(&c, size);
    h->bytes = start.size - c.rest.size;
    if (c.failed || version[0] < 1 || version[0] > 3 || !read_shape(value_of(header, "shape"), t)) {
        return fail(error, TW_CORRUPT,
                    "the .npy header is damaged, or has over %d bytes or %d dimensions",
                    NPY_HEADER_MAX_BYTES, TW_RANK_MAX + 1);
    }
    const char *mark = NULL;
    TRY(read_dtype(value_of(header, "descr"), t, &mark, error));
    h->big_endian_at = mark ? (size_t)(mark - start.data) : 0;
    slice order = value_of(header, "fortran_order");
    if (t->rank > 1 && slice_starts_with(order, slice_of("True"))) {
        h->fortran_order_at = (size_t)(order.data - start.data);
    } else if (t->rank > 1 && !text_skip(&order, "False") && !text_skip(&order, "0")) {
        return fail(error, TW_CORRUPT, "the .npy header is damaged");
    }
    return TW_OK;
}

tw_status npy_parse(slice start, array_type *t, uint64_t *header_bytes, tw_error *error)
{
    npy_header h;
    TRY(npy_read_header(start, &h, error));
    *t = h.type;
    *header_bytes = h.bytes;
    if (h.big_endian_at) {
        return fail(error, TW_UNSUPPORTED,
                    "the array is big-endian, unlike those that were looked at first; save it "
                    "after `astype('<%c%u')`",
                    t->dtype->kind, t->dtype->bytes);
    }
    if (h.fortran_order_at) {
        return fail(error, TW_UNSUPPORTED,
                    "the array is in Fortran's order, unlike those that were looked at first; "
                    "save it after `numpy.ascontiguousarray`");
    }
    return TW_OK;
}

void npy_swap_bytes(const dtype *type, char *elements, uint64_t bytes)
{
    size_t unit = type->kind == 'c' ? type->bytes / 2 : type->bytes;
    for (char *at = elements; at < elements + bytes; at += unit) {
        for (char *low = at, *high = at + unit - 1; low < high; low++, high--) {
            char byte = *low;
            *low = *high;
            *high = byte;
        }
    }
}

/* In Fortran's order the first axis runs fastest. So each place within a row has its values for all
 * rows back to back, and these are spread over a band of rows that stays in the CPU's cache. */
void npy_transpose(const array_type *t, const char *from, char *to)
{
    const uint64_t band_rows = 64;
    uint64_t element = t->dtype->bytes;
    array_type row = array_row(t);
    uint64_t row_bytes = array_bytes(&row);
    uint64_t rows = array_bytes(t) > 0 ? (uint64_t)t->shape[0] : 0;
    for (uint64_t first = 0; first < rows; first += band_rows) {
        for (uint64_t place = 0; place < row_bytes / element; place++) {
            uint64_t target = 0;
            for (uint64_t axis = 0, rest = place; axis < row.rank; axis++) {
                target = target * (uint64_t)row.shape[axis] + rest % (uint64_t)row.shape[axis];
                rest /= (uint64_t)row.shape[axis];
            }
            for (uint64_t i = first; i < MIN(first + band_rows, rows); i++) {
                memcpy(to + i * row_bytes + target * element, from + (place * rows + i) * element,
                       element);
            }
        }
    }
}
