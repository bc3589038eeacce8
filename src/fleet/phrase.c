#include "fleet/phrase.h"

#include "base/base.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

static phrase spell(double value, const char *format, int digits)
{
    phrase p = {"-"};
    if (isfinite(value)) {
        snprintf(p.text, sizeof p.text, format, digits, value);
    }
    return p;
}

phrase figure(double value)
{
    double size = fabs(value);
    return size >= 1e-3 && size < 1e12 ? spell(value, "%.*f", MAX(0, 3 - (int)floor(log10(size))))
                                       : spell(value, "%.*g", 4);
}

phrase percent(double share)
{
    double size = fabs(share);
    int digits = size < 5e-5 || size > 0.9995 ? 0 : size < 0.001 ? 2 : 1;
    return spell(size < 5e-5 ? 0 : 100 * share, "%.*f%%", digits);
}

phrase decimals(double value)
{
    return spell(value, "%.*f", 3);
}

phrase in_full(double value)
{
    return spell(value, "%.*g", 10);
}

phrase dollars(double usd)
{
    phrase digits = spell(fabs(usd) < 1e15 ? fabs(usd) : NAN, "%.*f", 0);
    phrase p = {"$"};
    char *end = p.text + 1;
    for (size_t i = 0, count = strlen(digits.text); i < count; i++) {
        if (i > 0 && (count - i) % 3 == 0) {
            *end++ = ',';
        }
        *end++ = digits.text[i];
    }
    return digits.text[0] == '-' ? digits : p;
}

phrase counted(size_t count, const char *noun)
{
    phrase p;
    snprintf(p.text, sizeof p.text, "%zu %s%s", count, noun, count == 1 ? "" : "s");
    return p;
}

phrase date_of(int64_t time_s)
{
    phrase p = {""};
    struct tm date;
    if (gmtime_r(&(time_t){time_s}, &date)) {
        strftime(p.text, sizeof p.text, "%F", &date);
    }
    return p;
}
