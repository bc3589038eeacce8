#pragma once

#include "fleet/contract/verdict.h"
#include "fleet/report/layout.h"

/* The document of `accept`. */
layout verdict_layout(const verdict *v, bool on_page);
