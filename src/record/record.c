#include "record/record.h"

#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/threads.h"

#include <stdarg.h>
#include <sys/random.h>
#include <sys/utsname.h>
#include <time.h>

#define ID_BYTES 16
#define TEXT_MAX_BYTES 16384

static json_t *text_of(slice text)
{
    char shown[TEXT_MAX_BYTES];
    return text.size > 0 ? json_string(text_printable(text, shown, sizeof shown)) : json_null();
}

json_t *record_text(const char *text)
{
    return text_of(slice_of(text ? text : ""));
}

/* The value of the first line like "name : value"; or, without a name, the first line. */
static json_t *system_fact(const char *path, const char *name)
{
    buffer text = {0};
    slice found = {0};
    io_read_file(AT_FDCWD, path, &text);
    for (slice rest = buffer_slice(&text); rest.size > 0 && !found.data;) {
        slice line = text_cut(&rest, '\n');
        if (!name || slice_is(text_trim(text_cut(&line, ':')), name)) {
            found = text_trim(line);
        }
    }
    json_t *fact = text_of(found);
    buffer_free(&text);
    return fact;
}

static json_t *describe_host(void)
{
    struct utsname system = {0};
    uname(&system);
    return json_pack("{so so so si sI}", "name", record_text(system.nodename), "kernel",
                     record_text(system.release), "cpu", system_fact("/proc/cpuinfo", "model name"),
                     "cores", (int)thread_cores(), "memory_bytes",
                     (json_int_t)memory_limit_bytes());
}

static json_t *describe_price(const record_origin *origin, const char *now)
{
    if (!origin->priced) {
        return json_null();
    }
    return json_pack("{sf so so}", "usd_per_hour", origin->price_per_hour, "date",
                     origin->price_date ? record_text(origin->price_date)
                                        : json_stringn(now, strcspn(now, "T")),
                     "terms", record_text(origin->price_terms));
}

json_t *record_new(const char *kind, const record_origin *origin)
{
    char id[ID_BYTES];
    char digits[2 * ID_BYTES + 1] = "";
    if (getrandom(id, sizeof id, 0) == sizeof id) {
        hex_encode(id, sizeof id, digits);
    }
    char now[32];
    strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    json_t *allocation = origin->allocation ? record_text(origin->allocation)
                                            : system_fact("/proc/sys/kernel/random/boot_id", NULL);
    return json_pack("{si ss so ss ss so so so so so so sn s[] s{} ss s[] s[] s{} s{} s{}}",
                     "tensorwell_record", RECORD_VERSION, "kind", kind, "id", record_text(digits),
                     "time", now, "version", tw_version(), "provider",
                     record_text(origin->provider), "region", record_text(origin->region),
                     "instance_type", record_text(origin->instance_type), "allocation", allocation,
                     "price", describe_price(origin, now), "host", describe_host(), "driver",
                     "gpus", "settings", "status", "ok", "flags", "notes", "metrics", "samples",
                     "details");
}

void record_put(json_t *record, const char *section, const char *name, json_t *value)
{
    json_object_set_new(json_object_get(record, section), name, value);
}

json_t *record_get(const json_t *record, const char *section, const char *name)
{
    return json_object_get(json_object_get(record, section), name);
}

double member_number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

const char *member_text(const json_t *object, const char *name)
{
    const char *found = json_string_value(json_object_get(object, name));
    return found ? found : "";
}

bool array_has(const json_t *array, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_equal(json_array_get(array, i), item)) {
            return true;
        }
    }
    return false;
}

static void add_once(json_t *list, json_t *item)
{
    if (!array_has(list, item)) {
        json_array_append(list, item);
    }
    json_decref(item);
}

void record_note(json_t *record, const char *flag, const char *format, ...)
{
    char note[TEXT_MAX_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    add_once(json_object_get(record, "notes"), record_text(note));
    if (flag) {
        add_once(json_object_get(record, "flags"), json_string(flag));
    }
}

void record_set_partial(json_t *record)
{
    if (strcmp(member_text(record, "status"), "ok") == 0) {
        json_object_set_new(record, "status", json_string("partial"));
    }
}
