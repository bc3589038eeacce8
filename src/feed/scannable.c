#include "feed/scannable.h"

#include "feed/formats/names.h"
#include "source/open.h"

#include <stdio.h>

#define SCANNED_EXTENSIONS "parquet;arrow;feather;jsonl;ndjson;tar;tgz"
#define COMPRESSED_EXTENSIONS "gz;zst;zstd"

/* These are often samples themselves, so they count only where a loader has failed or a command is
 * asked to choose. */
#define DOUBTFUL_EXTENSIONS "zip;idx"
#define NOTE_EXTENSIONS "md;txt;json;yaml;py"
#define NAMES_MAX 1000

typedef struct survey {
    interrupter outer;
    uint64_t seen;
    uint64_t scannable;
    char *example;
} survey;

bool name_needs_scan(slice name)
{
    slice extension = name_extension(name);
    if (name_is_among(extension, slice_of(COMPRESSED_EXTENSIONS))) {
        extension = name_extension((slice){name.data, name.size - extension.size - 1});
        return name_is_among(extension, slice_of("json;" SCANNED_EXTENSIONS));
    }
    return name_is_among(extension, slice_of(SCANNED_EXTENSIONS));
}

static bool see_name(void *context, slice name)
{
    survey *s = context;
    slice extension = name_extension(name);
    if (name_is_junk(name) || name_is_among(extension, slice_of(NOTE_EXTENSIONS))) {
        return true;
    }
    s->seen++;
    if ((name_needs_scan(name) || name_is_among(extension, slice_of(DOUBTFUL_EXTENSIONS))) &&
        s->scannable++ == 0) {
        snprintf(s->example, TW_KEY_BYTES, "%.*s", SLICE_ARG(name));
    }
    return true;
}

static bool has_seen_enough(void *context)
{
    const survey *s = context;
    return s->seen >= NAMES_MAX || interrupter_check(s->outer, NULL) != TW_OK;
}

bool address_needs_scan(const dataset_request *request, char example[TW_KEY_BYTES])
{
    survey s = {request->stop, .example = example};
    dataset_request own = *request;
    own.wants = see_name;
    own.context = &s;
    own.stop = (interrupter){has_seen_enough, &s};
    dataset *d = NULL;
    char key[TW_KEY_BYTES];
    slice name;
    /* An address that names one object is not filtered. */
    if (dataset_open(&own, &d, NULL) == TW_OK && s.seen == 0 &&
        name_of_object(d, 0, key, &name, NULL) == TW_OK) {
        see_name(&s, name);
    }
    dataset_close(d);
    return s.scannable > 0 && 2 * s.scannable >= s.seen;
}
