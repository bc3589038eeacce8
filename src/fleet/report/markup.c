#include "fleet/report/markup.h"

void html_text(FILE *out, slice text)
{
    for (const char *c = text.data; c < text.data + text.size; c++) {
        if (strchr("<>&\"'", *c)) {
            fprintf(out, "&#%d;", *c);
        } else {
            fputc(*c, out);
        }
    }
}

void html_element(FILE *out, const char *tag, slice text)
{
    fprintf(out, "<%s>", tag);
    html_text(out, text);
    fprintf(out, "</%.*s>", (int)strcspn(tag, " "), tag);
}
