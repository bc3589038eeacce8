#include "base/member_name.h"

#include "base/text.h"

#include <iconv.h>

/* The most that a character of code page 437 takes in UTF-8. */
#define CP437_GROWTH 3

slice member_name_trim(slice name)
{
    while (text_skip(&name, "./") || text_skip(&name, "/")) {
    }
    return name;
}

static bool add_cp437(slice stored, buffer *name)
{
    size_t room = CP437_GROWTH * stored.size;
    if (!buffer_reserve(name, room)) {
        return false;
    }
    iconv_t converter = iconv_open("UTF-8", "IBM437");
    if ((intptr_t)converter == -1) {
        return false;
    }
    char *end = name->data;
    iconv(converter, (char **)&stored.data, &stored.size, &end, &room);
    iconv_close(converter);
    name->size = (size_t)(end - name->data);
    return true;
}

void member_name_of_zip(slice stored, buffer *name)
{
    buffer_clear(name);
    if (text_is_utf8(stored) || !add_cp437(stored, name)) {
        buffer_add(name, stored);
    }
    for (size_t i = 0; i < name->size; i++) {
        if (name->data[i] == '\\') {
            name->data[i] = '/';
        }
    }
}
