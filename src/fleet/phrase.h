/* Numbers as reports spell them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A short text by value, for printf's arguments: `figure(x).text`. What is not finite is "-". */
typedef struct phrase {
    char text[96];
} phrase;

phrase figure(double value);   /* four digits or more */
phrase percent(double share);  /* 0.031 is "3.1%" */
phrase decimals(double value); /* three of them */
phrase in_full(double value);  /* with no zeros added */
phrase dollars(double usd);    /* whole ones, as in "$14,542" */
phrase counted(size_t count, const char *noun);
phrase date_of(int64_t time_s); /* empty for NO_TIME */

static inline const char *provider_label(const char *name)
{
    return name[0] ? name : "(no provider)";
}
