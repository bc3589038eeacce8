#pragma once

#include "base/base.h"

#include <stdio.h>

/* Text, never markup: fit for an element or a quoted attribute. */
void html_text(FILE *out, slice text);

/* `<tag>text</tag>`, where `tag` may have attributes after a space. */
void html_element(FILE *out, const char *tag, slice text);
