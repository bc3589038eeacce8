/* The protocols that a program has registered with tw_protocol_register. */
#pragma once

#include <tensorwell/tensorwell.h>

/* NULL unless the address starts with a scheme that one of them takes. */
const tw_protocol *supplied_find(const char *address);
