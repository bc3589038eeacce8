#include "fleet/input/price_unit.h"

#include "fleet/fleet.h"
#include "record/cell.h"

static const struct {
    const char *words;
    price_unit meaning;
} meanings[] = {
    {"$ usd us dollar dollars", {.in_dollars = true}},
    {"s sec second", {.hours = 1.0 / 3600}},
    {"min minute", {.hours = 1.0 / 60}},
    {"h hr hrs hour hours hourly", {.hours = 1}},
    {"day daily", {.hours = 24}},
    {"wk week weekly", {.hours = 168}},
    {"mo month monthly", {.hours = MONTH_HOURS}},
    {"yr year yearly annual", {.hours = 12 * MONTH_HOURS}},
    {"gpu card", {.basis = BASIS_GPU}},
    {"node instance server machine host vm", {.basis = BASIS_NODE}},
    {"per an each price rate cost", {0}},
};

static const char currencies[] =
    "eur euro euros gbp chf jpy yen cny rmb inr cad aud nzd sgd hkd twd krw sek nok dkk pln czk "
    "brl mxn zar aed sar ils rub try cent cents ct a c ca au nz hk r";

static bool is_among(slice word, const char *words)
{
    for (slice rest = slice_of(words); rest.size > 0;) {
        slice one = text_cut(&rest, ' ');
        if (one.size == word.size && strncasecmp(one.data, word.data, one.size) == 0) {
            return true;
        }
    }
    return false;
}

/* A dollar sign, a byte outside ASCII, or letters up to a capital that starts a new word. */
static slice next_word(slice *text)
{
    while (text->size > 0 && (uint8_t)text->data[0] < 0x80 && text->data[0] != '$' &&
           !isalnum((uint8_t)text->data[0])) {
        *text = slice_from(*text, 1);
    }
    const uint8_t *bytes = (const uint8_t *)text->data;
    slice word = {text->data, MIN(text->size, 1)};
    while (word.size < text->size && isalnum(bytes[0]) && isalnum(bytes[word.size]) &&
           !(islower(bytes[word.size - 1]) && isupper(bytes[word.size]))) {
        word.size++;
    }
    *text = slice_from(*text, word.size);
    return word;
}

static bool merge(price_unit *unit, price_unit more)
{
    if ((unit->hours > 0 && more.hours > 0 && unit->hours != more.hours) ||
        (unit->basis && more.basis && unit->basis != more.basis)) {
        return false;
    }
    *unit = (price_unit){unit->in_dollars || more.in_dollars, fmax(unit->hours, more.hours),
                         MAX(unit->basis, more.basis)};
    return true;
}

const char *price_unit_add(price_unit *unit, slice text, bool is_heading)
{
    for (slice word = next_word(&text); word.size > 0; word = next_word(&text)) {
        size_t i = 0;
        while (i < COUNT_OF(meanings) && !is_among(word, meanings[i].words)) {
            i++;
        }
        if ((uint8_t)word.data[0] >= 0x80 || is_among(word, currencies)) {
            return "is not a number in US dollars; convert it";
        }
        if (i == COUNT_OF(meanings) && (!is_heading || isdigit((uint8_t)word.data[0]))) {
            return "has a unit that is not understood; write it like $2.49/GPU/hr or "
                   "$19.92/node/hr";
        }
        if (i < COUNT_OF(meanings) && !merge(unit, meanings[i].meaning)) {
            return "has two units that disagree, in its cell, its heading or its row";
        }
    }
    return NULL;
}
