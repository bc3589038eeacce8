#include "fleet/options.h"

#include "record/cell.h"

bool choices_have(const choices *c, const char *name)
{
    for (size_t i = 0; i < c->count; i++) {
        if (cell_names_match(slice_of(c->names[i]), slice_of(name))) {
            return true;
        }
    }
    return false;
}

bool choices_add(choices *c, const char *name)
{
    if (!choices_have(c, name) && c->count < FLEET_CHOICES_MAX) {
        c->names[c->count++] = name;
    }
    return choices_have(c, name);
}
