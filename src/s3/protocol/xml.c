#include "s3/protocol/xml.h"

#include "base/clock.h"
#include "base/text.h"
#include "s3/protocol/encoding.h"

#include <expat.h>

#define PATH_MAX_BYTES 128
#define TEXT_MAX_BYTES (16 * KIB)
/* Expat is fed this much at a time, and no tag may take longer than that to end. */
#define FEED_BYTES (64 * KIB)

void xml_begin(buffer *out, const char *root)
{
    buffer_add_text(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<");
    buffer_add_text(out, root);
    buffer_add_text(out, " xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
}

void xml_escape(buffer *out, slice text)
{
    size_t plain = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = (uint8_t)text.data[i];
        if (c >= ' ' && c != '&' && c != '<' && c != '>') {
            continue;
        }
        buffer_append(out, text.data + plain, i - plain);
        plain = i + 1;
        if (c < ' ') {
            buffer_printf(out, "&#x%X;", c);
        } else {
            buffer_add_text(out, c == '&' ? "&amp;" : c == '<' ? "&lt;" : "&gt;");
        }
    }
    buffer_add(out, plain ? slice_from(text, plain) : text);
}

void xml_text(buffer *out, const char *name, slice text)
{
    xml_open(out, name);
    xml_escape(out, text);
    xml_close(out, name);
}

void xml_word(buffer *out, const char *name, const char *text)
{
    xml_text(out, name, slice_of(text));
}

void xml_number(buffer *out, const char *name, uint64_t number)
{
    xml_open(out, name);
    buffer_add_number(out, number);
    xml_close(out, name);
}

void xml_flag(buffer *out, const char *name, bool flag)
{
    xml_word(out, name, flag ? "true" : "false");
}

void xml_time(buffer *out, const char *name, int64_t time_ns)
{
    xml_open(out, name);
    time_encode(out, TIME_XML, time_ns / NS_PER_S);
    xml_close(out, name);
}

typedef struct parse {
    XML_Parser parser;
    const char *root;
    xml_fn *visit;
    void *context;
    bool refused;
    unsigned depth;
    buffer path; /* each name after a '/' */
    buffer text;
} parse;

static void refuse_if(parse *p, bool condition)
{
    if (condition && !p->refused) {
        p->refused = true;
        XML_StopParser(p->parser, XML_FALSE);
    }
}

static void start_element(void *context, const char *name, const char **attributes)
{
    parse *p = context;
    const char *colon = strchr(name, ':');
    name = colon ? colon + 1 : name;
    if (p->depth++ > 0) {
        buffer_add_byte(&p->path, '/');
        buffer_add_text(&p->path, name);
    }
    buffer_clear(&p->text);
    refuse_if(p, (p->depth == 1 && strcmp(name, p->root) != 0) || p->path.failed ||
                     p->path.size > PATH_MAX_BYTES);
}

static void end_element(void *context, const char *name)
{
    parse *p = context;
    if (!p->refused && --p->depth > 0) {
        slice text = {p->text.size ? p->text.data : "", p->text.size};
        refuse_if(p, !p->visit(p->context, slice_from(buffer_slice(&p->path), 1), text));
        p->path.size = (size_t)((char *)memrchr(p->path.data, '/', p->path.size) - p->path.data);
    }
    buffer_clear(&p->text);
}

static void add_text(void *context, const char *text, int size)
{
    parse *p = context;
    buffer_append(&p->text, text, (size_t)size);
    refuse_if(p, p->text.failed || p->text.size > TEXT_MAX_BYTES);
}

/* Entities can be declared only there. */
static void start_doctype(void *context, const char *name, const char *system, const char *public,
                          int has_subset)
{
    refuse_if(context, true);
}

bool xml_parse(slice document, const char *root, xml_fn *visit, void *context)
{
    parse p = {.parser = XML_ParserCreate(NULL), .root = root, .visit = visit, .context = context};
    if (!p.parser) {
        return false;
    }
    XML_SetUserData(p.parser, &p);
    XML_SetElementHandler(p.parser, start_element, end_element);
    XML_SetCharacterDataHandler(p.parser, add_text);
    XML_SetStartDoctypeDeclHandler(p.parser, start_doctype);
    bool sound = document.size > 0;
    for (size_t at = 0; sound && at < document.size; at += FEED_BYTES) {
        size_t size = MIN(document.size - at, FEED_BYTES);
        sound = XML_Parse(p.parser, document.data + at, (int)size, at + size == document.size) ==
                    XML_STATUS_OK &&
                XML_GetCurrentByteIndex(p.parser) >= (XML_Index)at;
    }
    XML_ParserFree(p.parser);
    buffer_free(&p.path);
    buffer_free(&p.text);
    return sound && !p.refused;
}

bool xml_code_is_among(slice code, const char *list)
{
    for (slice rest = slice_of(list); rest.size > 0;) {
        if (slice_equal(text_cut(&rest, ' '), code)) {
            return true;
        }
    }
    return false;
}

bool xml_code_is_throttling(slice code)
{
    return xml_code_is_among(code, "SlowDown Throttling ThrottlingException ThrottledException "
                                   "RequestThrottled RequestThrottledException "
                                   "RequestLimitExceeded TooManyRequestsException "
                                   "BandwidthLimitExceeded PriorRequestNotComplete");
}
