#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

tw_status library_load(const char *file, const library_symbol *symbols, size_t count, void *table,
                       tw_error *error)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return fail(error, TW_UNSUPPORTED, "%s", dlerror());
    }
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function && !symbols[i].optional) {
            return fail(error, TW_UNSUPPORTED, "%s is too old: it lacks %s", file, symbols[i].name);
        }
        memcpy((char *)table + symbols[i].offset, &function, sizeof function);
    }
    return TW_OK;
}
