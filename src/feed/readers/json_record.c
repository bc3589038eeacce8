#include "feed/readers/json_record.h"

#include "base/text.h"

#include <locale.h>
#include <pthread.h>
#include <stdlib.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define EXCERPT_BYTES 24
#define DOUBLE_EXACT_MAX ((uint64_t)1 << 53)
#define DOUBLE_EXACT_DIGITS 15

/* The scanning functions take `at` and `end`, and return where the value ends. If it is not
 * valid they return NULL, and have left the place and the cause here. */
typedef struct flaw {
    const char *at;
    const char *what;
} flaw;

static const char *refuse(flaw *f, const char *at, const char *what)
{
    *f = (flaw){at, what};
    return NULL;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) {
        at++;
    }
    return at;
}

static const char *skip_digits(const char *at, const char *end)
{
    while (at < end && is_digit(*at)) {
        at++;
    }
    return at;
}

/* ---- Strings ---- */

/* The next quote, backslash or control character. */
static const char *find_special(const char *at, const char *end)
{
#ifdef __SSE2__
    for (; end - at >= (ptrdiff_t)sizeof(__m128i); at += sizeof(__m128i)) {
        __m128i bytes = _mm_loadu_si128((const void *)at);
        __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                     _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        __m128i controls = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(' ' - 1)), bytes);
        int found = _mm_movemask_epi8(_mm_or_si128(marks, controls));
        if (found) {
            return at + __builtin_ctz((unsigned)found);
        }
    }
#endif
    while (at < end && *at != '"' && *at != '\\' && (uint8_t)*at >= ' ') {
        at++;
    }
    return at;
}

/* What the letter after a backslash stands for, or 0. */
static const char escapes[UINT8_MAX + 1] = {
    ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
    ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
};

/* The four digits of a \u escape, or a negative number. */
static int32_t read_hex(const char *digits)
{
    /* Each digit's value plus 1. */
    static const int8_t values[UINT8_MAX + 1] = {
        ['0'] = 1, 2,  3,  4,  5,  6,          7,  8,  9,  10, ['A'] = 11,
        12,        13, 14, 15, 16, ['a'] = 11, 12, 13, 14, 15, 16,
    };
    int32_t value = 0;
    int32_t invalid = 0;
    for (size_t i = 0; i < 4; i++) {
        int32_t digit = values[(uint8_t)digits[i]] - 1;
        value = value * 16 + digit;
        invalid |= digit;
    }
    return invalid < 0 ? -1 : value;
}

/* `at` is past the opening quote. */
static const char *scan_string(const char *at, const char *end, unsigned *traits, flaw *f)
{
    for (;;) {
        at = at < end && *at == '\\' ? at : find_special(at, end);
        if (at < end && *at == '"') {
            return at + 1;
        }
        if (end - at < 2) {
            return refuse(f, end, "a string does not end");
        }
        if (*at != '\\') {
            return refuse(f, at, "a string has a control character that is not escaped");
        }
        *traits |= TRAIT_ESCAPED;
        if (escapes[(uint8_t)at[1]]) {
            at += 2;
        } else if (at[1] == 'u' && end - at >= 6 && read_hex(at + 2) >= 0) {
            at += 6;
        } else {
            return refuse(f, at, "a backslash starts no valid escape");
        }
    }
}

static char *put_utf8(char *to, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *to++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0) {
        *to++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    return to;
}

/* Takes a \u escape, or the two of a surrogate pair. */
static uint32_t take_code_point(const char **at, const char *end)
{
    uint32_t code = (uint32_t)read_hex(*at + 2);
    *at += 6;
    if (code < 0xd800 || code > 0xdfff) {
        return code;
    }
    bool has_next = code < 0xdc00 && end - *at >= 6 && (*at)[0] == '\\' && (*at)[1] == 'u';
    uint32_t low = has_next ? (uint32_t)read_hex(*at + 2) : 0;
    if (low < 0xdc00 || low > 0xdfff) {
        return 0xfffd;
    }
    *at += 6;
    return 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
}

/* Copies up to the next backslash, and returns how many bytes that is. It may write as many as
 * there are up to `end`. */
static size_t copy_plain(const char *from, const char *end, char *to)
{
    size_t size = (size_t)(end - from);
    size_t done = 0;
#ifdef __SSE2__
    for (; size - done >= sizeof(__m128i); done += sizeof(__m128i)) {
        __m128i bytes = _mm_loadu_si128((const void *)(from + done));
        _mm_storeu_si128((void *)(to + done), bytes);
        int found = _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        if (found) {
            return done + (size_t)__builtin_ctz((unsigned)found);
        }
    }
#endif
    for (; done < size && from[done] != '\\'; done++) {
        to[done] = from[done];
    }
    return done;
}

size_t json_unescape(slice between_quotes, char *to)
{
    const char *end = between_quotes.data + between_quotes.size;
    char *out = to;
    for (const char *at = between_quotes.data; at < end;) {
        if (*at != '\\') {
            size_t size = copy_plain(at, end, out);
            at += size;
            out += size;
        } else if (at[1] == 'u') {
            out = put_utf8(out, take_code_point(&at, end));
        } else {
            *out++ = escapes[(uint8_t)at[1]];
            at += 2;
        }
    }
    return (size_t)(out - to);
}

/* ---- Numbers ---- */

static unsigned range_of(slice digits, bool negative)
{
    uint64_t value = 0;
    text_number(digits, &value);
    bool overflows = value == UINT64_MAX && !slice_is(digits, "18446744073709551615");
    if (overflows || (negative && value > (uint64_t)INT64_MAX + 1)) {
        return TRAIT_PAST_UINT64;
    }
    return (value > DOUBLE_EXACT_MAX ? TRAIT_PAST_DOUBLE : 0U) |
           (value > INT64_MAX && !negative ? TRAIT_PAST_INT64 : 0U);
}

static const char *scan_word(const char *at, const char *end, const char *word, flaw *f)
{
    bool matches = slice_starts_with((slice){at, (size_t)(end - at)}, slice_of(word));
    return matches ? at + strlen(word) : refuse(f, at, "expected a value");
}

static const char *scan_number(const char *at, const char *end, unsigned *traits, flaw *f)
{
    const char *start = at;
    bool negative = *at == '-';
    const char *digits = at + negative;
    at = skip_digits(digits, end);
    if (at == digits) {
        *traits |= TRAIT_REAL;
        return scan_word(digits, end, *start == 'N' ? "NaN" : "Infinity", f);
    }
    if (*digits == '0' && at - digits > 1) {
        return refuse(f, start, "a number starts with 0");
    }
    const char *whole_end = at;
    if (at < end && *at == '.') {
        at = skip_digits(at + 1, end);
    }
    if (is_digit(at[-1]) && at < end && (*at == 'e' || *at == 'E')) {
        at++;
        at = skip_digits(at + (at < end && (*at == '+' || *at == '-')), end);
    }
    if (at != whole_end) {
        *traits |= TRAIT_REAL;
        return is_digit(at[-1]) ? at : refuse(f, start, "a number is not complete");
    }
    *traits |= negative && *digits != '0' ? TRAIT_NEGATIVE : 0;
    if (at - digits > DOUBLE_EXACT_DIGITS) {
        *traits |= range_of((slice){digits, (size_t)(at - digits)}, negative);
    }
    return at;
}

unsigned json_number_traits(slice text)
{
    const char *end = text.data + text.size;
    unsigned traits = TRAIT_NUMBER;
    return text.size > 0 && scan_number(text.data, end, &traits, &(flaw){0}) == end ? traits : 0;
}

uint64_t json_take_integer(slice *text)
{
    bool negative = text->data[0] == '-';
    const char *at = text->data + negative;
    uint64_t value = 0;
    for (; is_digit(*at); at++) {
        value = value * 10 + (uint64_t)(*at - '0');
    }
    *text = slice_from(*text, (size_t)(at - text->data));
    return negative ? -value : value;
}

static locale_t c_locale;

static void make_locale(void)
{
    c_locale = newlocale(LC_NUMERIC_MASK, "C", NULL);
}

double json_take_real(slice *text)
{
    /* Few digits and a small power of ten are both exact, so their quotient is rounded right. */
    static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    bool negative = text->data[0] == '-';
    const char *at = text->data + negative;
    const char *point = NULL;
    uint64_t value = 0;
    unsigned digits = 0;
    for (; is_digit(*at) || *at == '.'; at++) {
        point = *at == '.' ? at + 1 : point;
        value = *at == '.' ? value : value * 10 + (uint64_t)(*at - '0');
        digits += *at != '.';
    }
    double real = 0;
    if (digits > 0 && digits <= DOUBLE_EXACT_DIGITS && *at != 'e' && *at != 'E') {
        real = (negative ? -1.0 : 1.0) * (double)value / powers[point ? at - point : 0];
    } else {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, make_locale);
        real = strtod_l(text->data, (char **)&at, c_locale);
    }
    *text = slice_from(*text, (size_t)(at - text->data));
    return real;
}

/* ---- Values ---- */

typedef struct scanner {
    const char *end;
    buffer *members; /* of the outermost object */
    flaw flaw;
} scanner;

static const char *scan_value(scanner *s, const char *at, unsigned depth, unsigned *traits);

/* Goes past the comma to the next item, or past `closer`, which sets `*closed`. */
static const char *scan_separator(scanner *s, const char *at, char closer, bool *closed)
{
    at = skip_spaces(at, s->end);
    *closed = at < s->end && *at == closer;
    if (*closed) {
        return at + 1;
    }
    if (at == s->end || *at != ',') {
        return refuse(&s->flaw, at, closer == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
    }
    return skip_spaces(at + 1, s->end);
}

static const char *scan_array(scanner *s, const char *at, unsigned depth, unsigned *traits)
{
    const unsigned others = TRAIT_NULL | TRAIT_BOOL | TRAIT_TEXT | TRAIT_LIST | TRAIT_NESTED;
    unsigned items = 0;
    at = skip_spaces(at + 1, s->end);
    bool closed = at < s->end && *at == ']';
    items |= closed ? 0 : TRAIT_FILLED;
    for (at += closed; at && !closed;) {
        at = at < s->end && is_digit(*at) ? scan_number(at, s->end, &items, &s->flaw)
                                          : scan_value(s, at, depth + 1, &items);
        at = at ? scan_separator(s, at, ']', &closed) : NULL;
    }
    *traits |= items & others ? TRAIT_NESTED : TRAIT_LIST | (items & ~(unsigned)TRAIT_NUMBER);
    return at;
}

static const char *scan_member(scanner *s, const char *at, unsigned depth)
{
    if (at == s->end || *at != '"') {
        return refuse(&s->flaw, at, "expected a name in double quotes");
    }
    unsigned name_traits = 0;
    const char *name_end = scan_string(at + 1, s->end, &name_traits, &s->flaw);
    if (!name_end) {
        return NULL;
    }
    json_member m = {{at + 1, (size_t)(name_end - at) - 2}, .name_is_escaped = name_traits != 0};
    at = skip_spaces(name_end, s->end);
    if (at == s->end || *at != ':') {
        return refuse(&s->flaw, at, "expected ':'");
    }
    m.value.data = skip_spaces(at + 1, s->end);
    at = scan_value(s, m.value.data, depth + 1, &m.traits);
    if (at && depth == 0) {
        m.value.size = (size_t)(at - m.value.data);
        buffer_append(s->members, &m, sizeof m);
    }
    return at;
}

static const char *scan_object(scanner *s, const char *at, unsigned depth)
{
    at = skip_spaces(at + 1, s->end);
    bool closed = at < s->end && *at == '}';
    for (at += closed; at && !closed;) {
        at = scan_member(s, at, depth);
        at = at ? scan_separator(s, at, '}', &closed) : NULL;
    }
    return at;
}

static const char *scan_value(scanner *s, const char *at, unsigned depth, unsigned *traits)
{
    if (at == s->end) {
        return refuse(&s->flaw, at, "expected a value");
    }
    if (depth > JSON_DEPTH_MAX) {
        return refuse(&s->flaw, at, "values nest deeper than the limit of 512");
    }
    switch (*at) {
    case '"':
        *traits |= TRAIT_TEXT;
        return scan_string(at + 1, s->end, traits, &s->flaw);
    case '{':
        *traits |= TRAIT_NESTED;
        return scan_object(s, at, depth);
    case '[':
        return scan_array(s, at, depth, traits);
    case 't':
    case 'f':
        *traits |= TRAIT_BOOL;
        return scan_word(at, s->end, *at == 't' ? "true" : "false", &s->flaw);
    case 'n':
        *traits |= TRAIT_NULL;
        return scan_word(at, s->end, "null", &s->flaw);
    default:
        *traits |= TRAIT_NUMBER;
        return scan_number(at, s->end, traits, &s->flaw);
    }
}

tw_status json_record_split(slice text, buffer *members, tw_error *error)
{
    scanner s = {text.data + text.size, members};
    buffer_clear(members);
    const char *at = skip_spaces(text.data, s.end);
    at = at < s.end && *at == '{' ? scan_object(&s, at, 0) : refuse(&s.flaw, at, "expected '{'");
    if (at && (at = skip_spaces(at, s.end)) < s.end) {
        at = refuse(&s.flaw, at, "more follows the object");
    }
    if (at) {
        return members->failed ? fail_memory(error) : TW_OK;
    }
    if (s.flaw.at == s.end) {
        return fail(error, TW_CORRUPT, "this is not a whole JSON object: %s", s.flaw.what);
    }
    char excerpt[4 * EXCERPT_BYTES + 1];
    slice rest = {s.flaw.at, MIN((size_t)(s.end - s.flaw.at), EXCERPT_BYTES)};
    return fail(error, TW_CORRUPT, "this is not a JSON object: %s at byte %td (%s)", s.flaw.what,
                s.flaw.at - text.data + 1, text_printable(rest, excerpt, sizeof excerpt));
}
