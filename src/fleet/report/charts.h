/* The page's charts. They are SVG with places in percent, so that their text keeps its size at any
 * width, and they need no script. */
#pragma once

#include "fleet/report/layout.h"

chart_fn chart_dots;   /* of a group */
chart_fn chart_layers; /* of a group */
chart_fn chart_cost;   /* of a workload_cost */
