#include "source/hub_address.h"

#include "base/io.h"
#include "base/text.h"
#include "s3/protocol/endpoint.h"
#include "s3/protocol/http.h"

#include <ctype.h>

#define NAME_MAX_BYTES 96
#define REVISION_MAX_BYTES 255
#define COMMIT_BYTES 20

static const char *const types[][2] = {
    {"models", ""},
    {"datasets", "datasets/"},
    {"spaces", "spaces/"},
    {"kernels", "kernels/"},
};

static bool is_name(slice name)
{
    for (size_t i = 0; i < name.size; i++) {
        if (!isalnum((uint8_t)name.data[i]) && !strchr("-_.", name.data[i])) {
            return false;
        }
    }
    return name.size > 0 && name.size <= NAME_MAX_BYTES && name.data[0] != '.';
}

/* Two kinds of revision hold slashes: refs/pr/7 and refs/convert/parquet. */
static slice cut_revision(slice *rest)
{
    const char *start = rest->data;
    if (!text_skip(rest, "refs/pr/")) {
        text_skip(rest, "refs/convert/");
    }
    slice last = text_cut(rest, '/');
    return (slice){start, (size_t)(last.data + last.size - start)};
}

static tw_status parse(slice rest, hub_address *a, tw_error *error)
{
    *a = (hub_address){types[0][0], types[0][1]};
    slice after = rest;
    slice first = text_cut(&after, '/');
    if (slice_is(first, "buckets")) {
        return fail(error, TW_UNSUPPORTED, "the Hub's buckets are not read, only its repositories");
    }
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (slice_is(first, types[i][0])) {
            *a = (hub_address){types[i][0], types[i][1]};
            rest = after;
        } else if (slice_equal(first, (slice){types[i][0], strlen(types[i][0]) - 1})) {
            return fail(error, TW_INVALID, "expected " HUB_SCHEME "%s/, in the plural",
                        types[i][0]);
        }
    }
    slice owner = text_cut(&rest, '/');
    slice name = {rest.data, strcspn(rest.data, "@/")};
    rest = slice_from(rest, name.size);
    bool has_revision = text_skip(&rest, "@");
    a->revision = has_revision ? cut_revision(&rest) : slice_of("");
    if (!is_name(owner) || !is_name(name) || (has_revision && a->revision.size == 0) ||
        a->revision.size > REVISION_MAX_BYTES) {
        return fail(error, TW_INVALID,
                    "expected an address like " HUB_SCHEME "OWNER/MODEL or " HUB_SCHEME
                    "datasets/OWNER/NAME@REVISION/PATH");
    }
    a->repository = (slice){owner.data, owner.size + 1 + name.size};
    while (text_skip(&rest, "/")) {
    }
    a->path = rest;
    return TW_OK;
}

tw_status hub_parse(const char *text, hub_address *parsed, tw_error *error)
{
    tw_status status = parse(slice_of(text + strlen(HUB_SCHEME)), parsed, error);
    if (status != TW_OK) {
        error_prefix(error, "%s", text);
    }
    return status;
}

bool hub_is_commit(slice revision)
{
    uint8_t bytes[COMMIT_BYTES];
    return hex_decode(revision, bytes, sizeof bytes);
}

/* ---- Settings ---- */

/* Without white space at either end, such as that of a file that was saved on Windows. */
static slice trim(slice text)
{
    text_skip(&text, "\xef\xbb\xbf");
    while (text.size > 0 && isspace((uint8_t)text.data[text.size - 1])) {
        text.size--;
    }
    while (text.size > 0 && isspace((uint8_t)text.data[0])) {
        text = slice_from(text, 1);
    }
    return text;
}

static slice variable(const char *name)
{
    const char *text = text_variable(name);
    return trim(slice_of(text ? text : ""));
}

static bool is_on(const char *name)
{
    slice text = variable(name);
    return slice_is(text, "1") || text_matches(text, "true") || text_matches(text, "yes") ||
           text_matches(text, "on");
}

tw_status hub_endpoint(buffer *url, tw_error *error)
{
    if (is_on("HF_HUB_OFFLINE")) {
        return fail(error, TW_INVALID,
                    "HF_HUB_OFFLINE forbids asking the Hub; unset it, or name a local folder");
    }
    slice given = variable("HF_ENDPOINT");
    while (slice_ends_with(given, slice_of("/"))) {
        given.size--;
    }
    buffer_add(url, given.size > 0 ? given : slice_of("https://huggingface.co"));
    if (endpoint_parse(buffer_text(url), &(endpoint){0}, error) != TW_OK) {
        error_prefix(error, "HF_ENDPOINT");
        return TW_INVALID;
    }
    return TW_OK;
}

static void add_token_path(buffer *path)
{
    static const char *const places[][2] = {
        {"HF_TOKEN_PATH", ""},
        {"HF_HOME", "/token"},
        {"XDG_CACHE_HOME", "/huggingface/token"},
        {"HOME", "/.cache/huggingface/token"},
    };
    for (size_t i = 0; i < COUNT_OF(places) && path->size == 0; i++) {
        slice start = variable(places[i][0]);
        if (slice_is(start, "~") || slice_starts_with(start, slice_of("~/"))) {
            buffer_add(path, variable("HOME"));
            buffer_printf(path, "%.*s%s", SLICE_ARG(slice_from(start, 1)), places[i][1]);
        } else if (start.size > 0) {
            buffer_printf(path, "%.*s%s", SLICE_ARG(start), places[i][1]);
        }
    }
}

static tw_status read_token_file(buffer *token, buffer *path, tw_error *error)
{
    add_token_path(path);
    buffer text = {0};
    int code = io_read_file(AT_FDCWD, buffer_text(path), &text);
    buffer_add(token, trim(buffer_slice(&text)));
    buffer_free(&text);
    return code == 0 || code == ENOENT || code == ENOTDIR
               ? TW_OK
               : fail_read_file(error, code, buffer_text(path));
}

tw_status hub_token(buffer *token, buffer *origin, tw_error *error)
{
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return TW_OK;
    }
    const char *name = variable("HF_TOKEN").size > 0 ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    if (variable(name).size > 0) {
        buffer_add(token, variable(name));
        buffer_add_text(origin, name);
    } else {
        TRY(read_token_file(token, origin, error));
    }
    if (!http_is_printable(buffer_slice(token))) {
        return fail(error, TW_INVALID, "the token from %s has several lines, or is not text",
                    buffer_text(origin));
    }
    return token->failed || origin->failed ? fail_memory(error) : TW_OK;
}
