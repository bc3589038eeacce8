#include "tensors/layout.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

#define NUMBERS_BYTES (sizeof "-00002-of-00004" - 1)
#define DIGITS 5

const char *const layout_usual_stems[] = {"model", "diffusion_pytorch_model", NULL};

typedef struct name_parts {
    char stem[TW_KEY_BYTES];
    const char *variant; /* in `stem`, after its end; may be empty */
    bool is_index;
    bool is_shard;
} name_parts;

bool layout_ends_with(slice name, const char *suffix)
{
    size_t size = strlen(suffix);
    return name.size >= size && text_matches(slice_from(name, name.size - size), suffix);
}

static bool is_index(slice name)
{
    return layout_ends_with(name, ".json") &&
           memmem(name.data, name.size, FILE_SUFFIX ".", strlen(FILE_SUFFIX ".")) &&
           memmem(name.data, name.size, ".index.", strlen(".index."));
}

/* macOS leaves a "._" file beside each file that it copies. */
bool layout_takes(slice name)
{
    return (layout_ends_with(name, FILE_SUFFIX) || is_index(name)) &&
           !slice_starts_with(name, slice_of("._"));
}

static const char *find_numbers(const char *name, uint64_t *own, uint64_t *all)
{
    for (const char *at = name; strlen(at) > NUMBERS_BYTES; at++) {
        if (text_number((slice){at + 1, DIGITS}, own) && strncmp(at + 6, "-of-", 4) == 0 &&
            text_number((slice){at + 10, DIGITS}, all) && at[NUMBERS_BYTES] == '.') {
            return at;
        }
    }
    return NULL;
}

static void remove_text(char *at, size_t size)
{
    memmove(at, at + size, strlen(at + size) + 1);
}

static void parse_name(const char *name, name_parts *p)
{
    snprintf(p->stem, sizeof p->stem, "%s", name);
    p->is_index = is_index(slice_of(name));
    const char *numbers = find_numbers(name, &(uint64_t){0}, &(uint64_t){0});
    p->is_shard = numbers;
    if (numbers) {
        remove_text(p->stem + (numbers - name), NUMBERS_BYTES);
    }
    const char *const marks[] = {".index", FILE_SUFFIX};
    for (size_t i = 0; p->is_index && i < COUNT_OF(marks); i++) {
        char *mark = strstr(p->stem, marks[i]);
        if (mark) {
            remove_text(mark, strlen(marks[i]));
        }
    }
    char *dot = strrchr(p->stem, '.');
    if (dot) {
        *dot = '\0';
        dot = strrchr(p->stem, '.');
    }
    p->variant = dot ? dot + 1 : "";
    if (dot) {
        *dot = '\0';
    }
}

static bool is_usual(const char *stem)
{
    for (const char *const *usual = layout_usual_stems; *usual; usual++) {
        if (strcmp(stem, *usual) == 0) {
            return true;
        }
    }
    return false;
}

/* Many names have a dot for other reasons, as in part.0 or sd_xl_1.0, and none of those may be left
 * out. So unless it is asked for, a variant must have a usual stem, or name a precision. */
static bool is_variant(const name_parts *p)
{
    static const char *const starts[] = {"fp8", "fp16", "fp32", "bf16", "ema", "non_ema"};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (slice_starts_with(slice_of(p->variant), slice_of(starts[i]))) {
            return true;
        }
    }
    return is_usual(p->stem) && p->variant[0] && (p->variant[0] < '0' || p->variant[0] > '9');
}

/* Gives each stem its variant: the plain one, or else its only one, or else null. */
static tw_status choose_variants(json_t *names, json_t *by_stem, tw_error *error)
{
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (names, name, unused) {
        name_parts p;
        parse_name(name, &p);
        const json_t *known = json_object_get(by_stem, p.stem);
        const char *chosen = json_string_value(known);
        if ((p.variant[0] && !is_variant(&p)) ||
            (chosen && (!chosen[0] || strcmp(chosen, p.variant) == 0))) {
            continue;
        }
        json_t *value = known && p.variant[0] ? json_null() : json_string_nocheck(p.variant);
        if (json_object_set_new_nocheck(by_stem, p.stem, value) != 0) {
            return fail_memory(error);
        }
    }
    return TW_OK;
}

static tw_status fail_variants(json_t *names, const char *wanted, tw_error *error)
{
    buffer found = {0};
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (names, name, unused) {
        name_parts p;
        parse_name(name, &p);
        char quoted[TW_KEY_BYTES + 8];
        snprintf(quoted, sizeof quoted, "\"%s\"", p.variant);
        if (is_variant(&p) && !strstr(buffer_text(&found), quoted)) {
            buffer_printf(&found, "%s%s", found.size > 0 ? ", " : "", quoted);
        }
    }
    tw_status status =
        wanted
            ? fail(error, TW_NOT_FOUND, "there is no variant \"%s\"; the folder has %s", wanted,
                   found.size > 0 ? buffer_text(&found) : "only plain weights")
            : fail(error, TW_INVALID, "there are several variants; choose one of %s by `variant`",
                   buffer_text(&found));
    buffer_free(&found);
    return status;
}

typedef struct candidates {
    const char *usual[2 * COUNT_OF(layout_usual_stems)]; /* in the order of the rules */
    const char *indexes[2];
    bool is_ambiguous;
} candidates;

static void add_candidate(const char *name, const name_parts *p, bool has_own_variant,
                          candidates *c, buffer *files)
{
    for (size_t i = 0; has_own_variant && layout_usual_stems[i]; i++) {
        if (!p->is_shard && strcmp(p->stem, layout_usual_stems[i]) == 0) {
            c->usual[2 * i + p->is_index] = name;
        }
    }
    if (p->is_index) {
        c->indexes[c->indexes[0] != NULL] = name;
    } else {
        buffer_append(files, (const void *)&name, sizeof name);
    }
}

static bool has_own_files(json_t *names, const name_parts *index)
{
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (names, name, unused) {
        name_parts p;
        parse_name(name, &p);
        if (!p.is_index && strcmp(p.variant, index->variant) == 0) {
            return true;
        }
    }
    return false;
}

static void gather(json_t *names, const char *variant, const json_t *by_stem, candidates *c,
                   buffer *files)
{
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (names, name, unused) {
        name_parts p;
        parse_name(name, &p);
        /* What follows its dot is no variant, or no file is of that variant. */
        bool is_odd = !variant && p.variant[0] &&
                      (!is_variant(&p) || (p.is_index && !has_own_files(names, &p)));
        const char *wanted =
            variant ? variant : json_string_value(json_object_get(by_stem, p.stem));
        c->is_ambiguous |= !wanted && !is_odd;
        if (is_odd || (wanted && strcmp(p.variant, wanted) == 0)) {
            add_candidate(name, &p, !is_odd, c, files);
        }
    }
}

tw_status layout_choose(json_t *names, const char *variant, layout *chosen, tw_error *error)
{
    *chosen = (layout){0};
    json_t *by_stem = json_object();
    candidates c = {0};
    tw_status status = by_stem ? choose_variants(names, by_stem, error) : fail_memory(error);
    gather(names, variant, by_stem, &c, &chosen->files);
    json_decref(by_stem);
    TRY(status);
    for (size_t i = 0; i < COUNT_OF(c.usual); i++) {
        if (c.usual[i]) {
            buffer_set(&chosen->files, (slice){(const char *)&c.usual[i], sizeof c.usual[i]});
            chosen->index = i % 2 ? c.usual[i] : NULL;
            return chosen->files.failed ? fail_memory(error) : TW_OK;
        }
    }
    if (c.is_ambiguous || (!c.indexes[0] && chosen->files.size == 0)) {
        return fail_variants(names, variant, error);
    }
    if (c.indexes[1]) {
        return fail(error, TW_INVALID, "there are several indexes; name one, such as %s or %s",
                    c.indexes[0], c.indexes[1]);
    }
    chosen->index = c.indexes[0];
    chosen->takes_all = !chosen->index;
    return chosen->files.failed ? fail_memory(error) : TW_OK;
}

bool layout_lacks_neighbour(const json_t *names, const char *name, char missing[TW_KEY_BYTES])
{
    uint64_t own = 0;
    uint64_t all = 0;
    const char *numbers = find_numbers(name, &own, &all);
    if (!numbers) {
        return false;
    }
    int start = (int)(numbers + 1 - name);
    const char *rest = numbers + 1 + DIGITS;
    /* Some models count from 0, and of those some up to the total. */
    for (uint64_t other = MAX(own, 2) - 1; other <= MIN(own + 1, all); other++) {
        snprintf(missing, TW_KEY_BYTES, "%.*s%05d%s", start, name, 0, rest);
        bool is_optional = other == all && json_object_get(names, missing);
        snprintf(missing, TW_KEY_BYTES, "%.*s%05" PRIu64 "%s", start, name, other, rest);
        if (!is_optional && !json_object_get(names, missing)) {
            return true;
        }
    }
    return false;
}
