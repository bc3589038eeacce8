#include "s3/credentials/settings.h"

#include "base/io.h"
#include "base/text.h"
#include "s3/protocol/endpoint.h"

#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

/* Session tokens run to several KiB. */
#define LINE_MAX_BYTES (32 * 1024)

static void add_entry(buffer *entries, slice section, slice name, slice value)
{
    buffer_printf(entries, "%.*s%c%.*s%c%.*s%c", SLICE_ARG(section), 0, SLICE_ARG(name), 0,
                  SLICE_ARG(value), 0);
}

/* The last of several wins. */
static const char *find(const buffer *entries, const char *section, const char *name)
{
    const char *found = NULL;
    for (slice rest = buffer_slice(entries); rest.size > 0;) {
        bool same = slice_is(text_cut(&rest, '\0'), section);
        same &= text_matches(text_cut(&rest, '\0'), name);
        slice value = text_cut(&rest, '\0');
        found = same ? value.data : found;
    }
    return found && found[0] ? found : NULL;
}

typedef struct ini_file {
    buffer *entries;
    bool bare_profiles; /* "[name]", not "[profile name]" */
    slice rest;
    size_t indent; /* of the latest line */
    buffer section;
    buffer name;        /* the latest one, after its parent's and a dot if it is nested */
    size_t parent_size; /* of those two, or 0 */
    size_t parent_indent;
    bool too_long; /* a line, at which reading stopped */
} ini_file;

static void begin_section(ini_file *f, slice header)
{
    slice name = text_trim(text_cut(&header, ']'));
    slice kind =
        f->bare_profiles || slice_is(name, "default") ? slice_of("profile") : text_cut(&name, ' ');
    name = text_trim(name);
    if (name.size >= 2 && (name.data[0] == '"' || name.data[0] == '\'')) {
        name = (slice){name.data + 1, name.size - 2};
    }
    buffer_clear(&f->section);
    buffer_printf(&f->section, "%.*s %.*s", SLICE_ARG(kind), SLICE_ARG(name));
    add_entry(f->entries, buffer_slice(&f->section), slice_of(""), slice_of("exists"));
    f->parent_size = 0;
}

/* inih cuts a section's name at 49 bytes, and tells no line's indent. So both are noted here. */
static char *next_line(char *line, int size, void *context)
{
    ini_file *f = context;
    if (f->rest.size == 0) {
        return NULL;
    }
    slice text = text_cut(&f->rest, '\n');
    f->too_long = text.size >= (size_t)size;
    if (f->too_long) {
        return NULL;
    }
    snprintf(line, (size_t)size, "%.*s", SLICE_ARG(text));
    f->indent = strspn(line, " \t");
    if (line[f->indent] == '[') {
        begin_section(f, slice_of(line + f->indent + 1));
    }
    return line;
}

static int take_value(void *context, const char *section, const char *name, const char *value)
{
    ini_file *f = context;
    f->parent_size = f->indent > f->parent_indent ? f->parent_size : 0;
    f->name.size = f->parent_size;
    buffer_add_text(&f->name, name);
    add_entry(f->entries, slice_of(buffer_text(&f->section)), buffer_slice(&f->name),
              slice_of(value));
    if (!value[0] && f->parent_size == 0) {
        buffer_add_byte(&f->name, '.');
        f->parent_size = f->name.size;
        f->parent_indent = f->indent;
    }
    return f->section.size > 0;
}

/* False if the name starts with "~/" and the user has no home. */
static bool expand_home(const settings *s, const char *name, char path[PATH_MAX])
{
    bool at_home = slice_starts_with(slice_of(name), slice_of("~/"));
    const char *home = at_home ? settings_variable(s, "HOME") : "";
    struct passwd user;
    struct passwd *found = NULL;
    char strings[PATH_MAX];
    if (!home && getpwuid_r(getuid(), &user, strings, sizeof strings, &found) == 0 && found) {
        home = user.pw_dir;
    }
    if (home) {
        snprintf(path, PATH_MAX, "%s%s", home, name + at_home);
    }
    return home;
}

static tw_status read_file(settings *s, const char *variable, const char *usual, bool bare_profiles,
                           tw_error *error)
{
    const char *given = settings_variable(s, variable);
    const char *name = given ? given : usual;
    char path[PATH_MAX];
    if (!expand_home(s, name, path)) {
        buffer_printf(&s->skipped, "; cannot read %s: HOME is not set", name);
        return TW_OK;
    }
    buffer text = {0};
    int code = io_read_file(AT_FDCWD, path, &text);
    ini_file f = {&s->entries, bare_profiles, buffer_slice(&text)};
    text_skip(&f.rest, "\xef\xbb\xbf");
    int line = code ? 0 : ini_parse_stream(next_line, &f, take_value, &f);
    s->entries.failed |= f.section.failed || f.name.failed;
    buffer_free(&f.section);
    buffer_free(&f.name);
    buffer_free(&text);
    /* These say nothing against the file, and going on without it could reach another endpoint. */
    if (code == ENOMEM || code == EMFILE || code == ENFILE || code == EFBIG) {
        return fail_read_file(error, code, path);
    }
    if (code != 0 && code != ENOENT) {
        buffer_printf(&s->skipped, "; cannot read %s: %s", path, strerrordesc_np(code));
    }
    if (f.too_long) {
        return fail(error, TW_INVALID, "%s: a line has %d bytes or more", path, LINE_MAX_BYTES);
    }
    return line == 0 ? TW_OK
                     : fail(error, TW_INVALID,
                            "%s: line %d is neither a [section] nor a name = value within one",
                            path, line);
}

static void copy_variables(settings *s)
{
    for (char **variable = environ; variable && *variable; variable++) {
        slice value = slice_of(*variable);
        slice name = text_cut(&value, '=');
        if (slice_starts_with(name, slice_of("AWS_")) || slice_is(name, "HOME") ||
            slice_starts_with(name, slice_of("TENSORWELL_S3_"))) {
            /* A file of variables that was saved on Windows leaves these. */
            value.size -= slice_ends_with(value, slice_of("\r"));
            add_entry(&s->variables, slice_of(""), name, text_trim(value));
        }
    }
}

tw_status settings_load_variables(settings *s, tw_error *error)
{
    if (s->variables.size == 0) {
        copy_variables(s);
    }
    return s->variables.failed ? fail_memory(error) : TW_OK;
}

tw_status settings_load(settings *s, tw_error *error)
{
    /* As Python's configparser, which AWS's tools use. */
    ini_allow_multiline = false;
    ini_allow_inline_comments = false;
    ini_max_line = LINE_MAX_BYTES;
    TRY(settings_load_variables(s, error));
    buffer_clear(&s->entries);
    buffer_clear(&s->skipped);
    TRY(read_file(s, "AWS_CONFIG_FILE", "~/.aws/config", false, error));
    TRY(read_file(s, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", true, error));
    if (s->entries.failed) {
        return fail_memory(error);
    }
    const char *profile = settings_profile(s);
    if (strcmp(profile, "default") != 0 && !settings_value(s, "profile", profile, "")) {
        return fail(error, TW_INVALID,
                    "AWS_PROFILE is \"%s\", but AWS's config and credentials files have no such "
                    "profile%.*s",
                    profile, SLICE_ARG(buffer_slice(&s->skipped)));
    }
    return TW_OK;
}

void settings_free(settings *s)
{
    buffer_free(&s->variables);
    buffer_free(&s->entries);
    buffer_free(&s->skipped);
}

const char *settings_variable(const settings *s, const char *name)
{
    return find(&s->variables, "", name);
}

const char *settings_value(const settings *s, const char *kind, const char *section,
                           const char *name)
{
    char whole[512];
    snprintf(whole, sizeof whole, "%s %s", kind, section);
    return find(&s->entries, whole, name);
}

const char *settings_profile(const settings *s)
{
    const char *name = settings_variable(s, "AWS_PROFILE");
    name = name ? name : settings_variable(s, "AWS_DEFAULT_PROFILE");
    return name ? name : "default";
}

const char *settings_get(const settings *s, const char *variable, const char *name)
{
    const char *value = variable ? settings_variable(s, variable) : NULL;
    return value || !name ? value : settings_value(s, "profile", settings_profile(s), name);
}

bool settings_flag(const settings *s, const char *variable, const char *name)
{
    const char *value = settings_get(s, variable, name);
    return value && (!strcasecmp(value, "true") || !strcasecmp(value, "yes") || *value == '1');
}

const char *settings_endpoint(const settings *s, const char *service)
{
    if (settings_flag(s, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                      "ignore_configured_endpoint_urls")) {
        return NULL;
    }
    char name[64];
    snprintf(name, sizeof name, "AWS_ENDPOINT_URL_%s", service);
    const char *url = settings_variable(s, name);
    url = url ? url : settings_variable(s, "AWS_ENDPOINT_URL");
    const char *services = settings_get(s, NULL, "services");
    snprintf(name, sizeof name, "%s.endpoint_url", service);
    url = url || !services ? url : settings_value(s, "services", services, name);
    return url ? url : settings_get(s, NULL, "endpoint_url");
}

const char *settings_region(const settings *s)
{
    const char *region = settings_variable(s, "AWS_REGION");
    region = region ? region : settings_get(s, "AWS_DEFAULT_REGION", "region");
    return region ? region : "us-east-1";
}

tw_status settings_checks_replies(const settings *s, bool *checks, tw_error *error)
{
    const char *value =
        settings_get(s, "AWS_RESPONSE_CHECKSUM_VALIDATION", "response_checksum_validation");
    *checks = !value || strcasecmp(value, "when_supported") == 0;
    if (!*checks && strcasecmp(value, "when_required") != 0) {
        return fail(error, TW_INVALID,
                    "AWS_RESPONSE_CHECKSUM_VALIDATION, or the profile's "
                    "response_checksum_validation, is \"%s\"; expected when_supported or "
                    "when_required",
                    value);
    }
    return TW_OK;
}

void settings_aws_host(const settings *s, const char *service, const char *region, buffer *host)
{
    endpoint_aws_host(
        service, region, settings_flag(s, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"),
        settings_flag(s, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"), host);
}
