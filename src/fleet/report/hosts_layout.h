#pragma once

#include "fleet/report/layout.h"
#include "fleet/stats/hosts.h"

/* The hosts to replace, to test again and to watch, and why. A page lists more than a terminal. */
void layout_add_hosts(layout *l, const host_list *hosts, bool on_page);
