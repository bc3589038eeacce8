#include "fleet/stats/slow_groups.h"

#include "fleet/phrase.h"

#define GPUS_MIN 5
#define DEVIATIONS (3.5 * 1.4826) /* times the median absolute deviation */
#define BEHIND_MIN 0.02
#define FAR_BEHIND 0.1

/* How far behind its provider's median a GPU must be, to be slow. The deviation is that of the
 * better half, which a large slow group does not widen. */
static double slow_distance(const provider_gpus *h, double median, double sign)
{
    double quartile = quantile_of(h->medians, h->count, sign > 0 ? 0.75 : 0.25);
    return fmax(DEVIATIONS * fabs(quartile - median), BEHIND_MIN * fabs(median));
}

static void note_host(const population *p, host_list *hosts, const gpu_runs *g, double median,
                      double distance)
{
    const run *r = fleet_run(p->fleet, g->readings->run);
    bool blamed = !(r->partner_figure < median - distance);
    hosts_note(hosts, hosts_of_run(hosts, g->readings->run), blamed ? HOST_REPLACE : HOST_RETEST,
               "%s is %s behind the others in %s, with %s against %s.%s", hosts_subject(hosts, r),
               percent(fabs(g->median / median - 1)).text,
               metric_in_words(fleet_label(p->fleet, p->series->metric)), figure(g->median).text,
               figure(median).text,
               blamed ? ""
                      : " Its partner or the link may be at fault, so test it with another host.");
}

buffer population_slow_groups(const population *p, host_list *hosts)
{
    double sign = series_sign(p->series);
    buffer list = {0};
    for (const provider_gpus *h = p->providers; h < p->providers + p->provider_count; h++) {
        double median = quantile_of(h->medians, h->count, 0.5);
        double distance = slow_distance(h, median, sign);
        size_t slow = 0;
        for (const gpu_runs *g = h->gpus; h->count >= GPUS_MIN && g < h->gpus + h->count; g++) {
            double behind = sign * (median - g->median);
            slow += behind > distance;
            if (hosts && behind > fmax(distance, FAR_BEHIND * fabs(median))) {
                note_host(p, hosts, g, median, distance);
            }
        }
        if (slow > 0) {
            slow_group one = {population_provider(p, h->provider), slow, h->count,
                              quantile_of(h->medians + (sign > 0 ? 0 : h->count - slow), slow, 0.5),
                              median};
            LIST_ADD(list, one);
        }
    }
    return pool_keep(p->pool, list);
}
