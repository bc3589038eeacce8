#include "feed/formats/names.h"

#include "base/text.h"

#include <ctype.h>
#include <strings.h>

#define JUNK_NAMES "__MACOSX;@eaDir;Thumbs.db;desktop.ini;_SUCCESS"
#define HIDDEN_TOOL_NAMES ".git;.svn;.cache;.ipynb_checkpoints;.thumbnails;.AppleDouble;.Trash"

tw_status name_of_object(const dataset *d, uint64_t object, char key[TW_KEY_BYTES], slice *name,
                         tw_error *error)
{
    TRY(keys_get(d->keys, object, key, error));
    *name = slice_of(key + d->base_size);
    return TW_OK;
}

slice name_folder(slice name)
{
    const char *slash = memchr(name.data, '/', name.size);
    return (slice){name.data, slash ? (size_t)(slash - name.data) : 0};
}

slice name_last_part(slice name)
{
    const char *slash = memrchr(name.data, '/', name.size);
    return slash ? slice_from(name, (size_t)(slash + 1 - name.data)) : name;
}

/* Every name of a dataset comes here, so two letters rule most parts out. */
static bool starts_with_junk(slice rest)
{
    static const char second_letters[UINT8_MAX + 1] = {
        ['T'] = 'h', ['t'] = 'h', ['D'] = 'e', ['d'] = 'e', ['@'] = 'e'};
    if (rest.size < 2) {
        return false;
    }
    char first = rest.data[0];
    if (first != '.' && first != '_' && second_letters[(uint8_t)first] != (rest.data[1] | ' ')) {
        return false;
    }
    slice part = text_cut(&rest, '/');
    return first == '.' ? part.size > 1 && !slice_is(part, "..")
                        : name_is_among(part, slice_of(JUNK_NAMES));
}

bool name_is_junk(slice name)
{
    if (name.size == 0 || name.data[name.size - 1] == '/' ||
        (name.data[name.size - 1] == '$' && slice_ends_with(name, slice_of("_$folder$")))) {
        return true;
    }
    while (!starts_with_junk(name)) {
        const char *slash = memchr(name.data, '/', name.size);
        if (!slash) {
            return false;
        }
        name = slice_from(name, (size_t)(slash + 1 - name.data));
    }
    return true;
}

bool name_is_from_tool(slice name)
{
    while (name.size > 0) {
        slice part = text_cut(&name, '/');
        if (slice_starts_with(part, slice_of("._")) ||
            name_is_among(part, slice_of(JUNK_NAMES ";" HIDDEN_TOOL_NAMES))) {
            return true;
        }
    }
    return false;
}

slice name_extension(slice name)
{
    name = name_last_part(name);
    const char *dot = memrchr(name.data, '.', name.size);
    return slice_from(name, dot ? (size_t)(dot + 1 - name.data) : name.size);
}

slice name_without_compression(slice name)
{
    slice extension = name_extension(name);
    bool is_compressed = name_is_among(extension, slice_of("gz;gzip;zst;zstd;xz;bz2;lz4;snappy"));
    return (slice){name.data, name.size - (is_compressed ? extension.size + 1 : 0)};
}

slice name_stem(slice name)
{
    slice last = name_last_part(name);
    const char *dot = memchr(last.data, '.', last.size);
    return (slice){name.data, dot ? (size_t)(dot - name.data) : name.size};
}

bool name_is_among(slice text, slice choices)
{
    while (choices.size > 0) {
        slice choice = text_cut(&choices, ';');
        if (choice.size == text.size && strncasecmp(choice.data, text.data, text.size) == 0) {
            return true;
        }
    }
    return false;
}

#define SIDECAR_EXTENSIONS                                                                         \
    "txt;json;xml;cls;csv;tsv;jsonl;md;yaml;yml;toml;caption;npy;npz;mat;pkl;pt;pth;h5;parquet;"   \
    "zip;tar;gz;tgz;py;ipynb;sh;log;pdf;html;cache;idx;lst;list;names;md5;sha256"
#define SIDECAR_NAMES "README;LICENSE;LICENCE;COPYING;NOTICE;CITATION;Makefile;MD5SUMS;SHA256SUMS"

bool name_is_no_sidecar(slice name)
{
    slice extension = name_extension(name);
    return extension.size > 0 ? !name_is_among(extension, slice_of(SIDECAR_EXTENSIONS))
                              : !name_is_among(name_last_part(name), slice_of(SIDECAR_NAMES));
}

static bool has_word(slice name, const char *words)
{
    for (size_t start = 0, end = 0; start < name.size; start = ++end) {
        while (end < name.size && isalpha((uint8_t)name.data[end])) {
            end++;
        }
        if (end > start &&
            name_is_among((slice){name.data + start, end - start}, slice_of(words))) {
            return true;
        }
    }
    return false;
}

named_split name_split(slice name)
{
    if (has_word(name, "test;validation;valid;val")) {
        return SPLIT_TESTING;
    }
    return has_word(name, "train") ? SPLIT_TRAINING : SPLIT_NONE;
}
