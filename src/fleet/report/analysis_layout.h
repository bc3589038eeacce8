#pragma once

#include "fleet/report/layout.h"
#include "fleet/stats/analysis.h"

/* The document of `fleet`. */
layout analysis_layout(const analysis *a, bool on_page);
