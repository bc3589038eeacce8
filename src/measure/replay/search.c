#include "measure/replay/search.h"

#include <math.h>

#define CLOSE_ENOUGH 1.05

double search_next(load_search *s, double load, bool meets)
{
    *(meets ? &s->met : &s->missed) = load;
    if (s->missed == 0) {
        return load < s->most ? fmin(2 * load, s->most) : 0;
    }
    double next = (s->met + s->missed) / 2;
    next = s->whole ? floor(next) : next;
    return s->missed <= CLOSE_ENOUGH * s->met || next <= s->met || next < s->least ? 0 : next;
}
