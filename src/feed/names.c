#include "feed/names.h"

#include "base/text.h"

#include <strings.h>

static slice last_part(slice name)
{
    const char *slash = memrchr(name.data, '/', name.size);
    return slash ? slice_from(name, (size_t)(slash + 1 - name.data)) : name;
}

bool name_is_litter(slice name)
{
    static const slice litter = SLICE("__MACOSX;@eaDir;Thumbs.db;desktop.ini;_SUCCESS");
    if (last_part(name).size == 0 || slice_ends_with(name, slice_of("_$folder$"))) {
        return true;
    }
    while (name.size > 0) {
        slice part = text_cut(&name, '/');
        bool hidden = part.size > 1 && part.data[0] == '.' && !slice_is(part, "..");
        if (hidden || name_is_among(part, litter)) {
            return true;
        }
    }
    return false;
}

slice name_extension(slice name)
{
    name = last_part(name);
    const char *dot = memrchr(name.data, '.', name.size);
    return slice_from(name, dot ? (size_t)(dot + 1 - name.data) : name.size);
}

slice name_stem(slice name)
{
    slice last = last_part(name);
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
