#include "feed/order/schedule.h"

#include <math.h>

static double due(double period, uint64_t turn)
{
    return period > 0 ? ((double)turn + 0.5) * period : INFINITY;
}

size_t schedule_next(const double *periods, const uint64_t *counts, size_t sources)
{
    size_t next = 0;
    double first = due(periods[0], counts[0]);
    for (size_t i = 1; i < sources; i++) {
        double time = due(periods[i], counts[i]);
        if (time < first) {
            first = time;
            next = i;
        }
    }
    return next;
}

/* Starts each source a little short of its share, and takes the remaining turns one by one. */
void schedule_count(const double *periods, size_t sources, uint64_t turns, uint64_t *counts)
{
    double rate = 0;
    for (size_t i = 0; i < sources; i++) {
        rate += periods[i] > 0 ? 1 / periods[i] : 0;
    }
    double time = (double)(turns - MIN(turns, sources + (turns >> 40))) / rate;
    uint64_t counted = 0;
    for (size_t i = 0; i < sources; i++) {
        counted += counts[i] = periods[i] > 0 ? (uint64_t)(time / periods[i]) : 0;
    }
    for (; counted < turns; counted++) {
        counts[schedule_next(periods, counts, sources)]++;
    }
}
