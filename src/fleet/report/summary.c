#include "fleet/report/summary.h"

#include "fleet/phrase.h"
#include "fleet/report/markup.h"

#define MAP_HOSTS_MAX 1024

static void write_banner(FILE *out, outcome tone, const char *title, const char *sentence)
{
    static const char *const classes[] = {"good", "unsure", "bad"};
    fprintf(out, "<section class=\"verdict %s\">", classes[tone]);
    html_element(out, "strong", slice_of(title));
    html_element(out, "span", slice_of(sentence));
    fputs("</section>\n", out);
}

static void write_tile(FILE *out, const char *value, const char *label)
{
    fputs("<div>", out);
    html_element(out, "b", slice_of(value));
    html_element(out, "span", slice_of(label));
    fputs("</div>", out);
}

static void write_host_tiles(FILE *out, const host_list *hosts, pool *memory)
{
    size_t count = BUFFER_COUNT(hosts->hosts, host);
    size_t gpus = 0;
    FOR_EACH (const host, h, hosts->hosts) {
        gpus += h->gpus;
    }
    double all = hosts_usd_per_month(hosts, HOST_KEEP);
    double bad = hosts_usd_per_month(hosts, HOST_REPLACE);
    write_tile(out, pool_printf(memory, "%zu of %zu", hosts->counts[HOST_REPLACE], count),
               hosts->counts[HOST_RETEST] > 0
                   ? pool_printf(memory, "hosts to replace, and %zu to test again",
                                 hosts->counts[HOST_RETEST])
                   : "hosts to replace");
    if (bad > 0) {
        write_tile(out, dollars(bad).text, "a month is paid for the hosts to replace");
    }
    if (all > 0) {
        write_tile(out, dollars(all).text,
                   pool_printf(memory, "a month for all %s", counted(gpus, "GPU").text));
    } else if (gpus > 0) {
        write_tile(out, counted(gpus, "GPU").text,
                   "Give a price for each with --prices to see dollars a month");
    }
}

/* A square for each host. */
static void write_map(FILE *out, const host_list *hosts, pool *memory)
{
    size_t count = BUFFER_COUNT(hosts->hosts, host);
    if (count < 2 || count > MAP_HOSTS_MAX) {
        return;
    }
    fputs("<figure class=\"map\"><div>", out);
    FOR_EACH (const host, h, hosts->hosts) {
        fprintf(out, "<i class=\"%s\" title=\"", host_action_names[h->action]);
        html_text(out, slice_of(pool_text(memory, h->name)));
        fputs("\"></i>", out);
    }
    fputs("</div><figcaption>A square for each host:", out);
    static const char *const labels[HOST_ACTIONS] = {"with no problem found", "to watch",
                                                     "to test again", "to replace"};
    for (size_t action = HOST_ACTIONS; action-- > 0;) {
        if (hosts->counts[action] > 0) {
            fprintf(out, " <i class=\"%s\"></i>%zu %s", host_action_names[action],
                    hosts->counts[action], labels[action]);
        }
    }
    fputs("</figcaption></figure>\n", out);
}

static const char *advice(const host_list *hosts, pool *memory)
{
    size_t replace = hosts->counts[HOST_REPLACE];
    size_t again = hosts->counts[HOST_RETEST];
    if (replace > 0) {
        return pool_printf(
            memory, "Ask the provider to replace %s%s.", counted(replace, "host").text,
            again > 0 ? pool_printf(memory, ", and test %s again", counted(again, "other").text)
                      : "");
    }
    return again > 0 ? pool_printf(memory, "Test %s again.", counted(again, "host").text) : "";
}

void summary_write_analysis(FILE *out, const analysis *a, pool *memory)
{
    const host_list *hosts = &a->hosts;
    if (hosts->counts[HOST_REPLACE] > 0) {
        write_banner(out, FAIL, "Some hosts are faulty or slow", advice(hosts, memory));
    } else if (hosts->counts[HOST_RETEST] > 0 || a->fleet->unread > 0) {
        write_banner(out, UNDECIDED, "Some tests have no clear result",
                     hosts->counts[HOST_RETEST] > 0 ? advice(hosts, memory)
                                                    : "Some of the input could not be read.");
    } else {
        write_banner(
            out, PASS, "No faulty host was found",
            "No GPU that was measured is faulty, or far behind the others of its provider.");
    }
    fputs("<section class=\"tiles\">", out);
    write_host_tiles(out, hosts, memory);
    FOR_EACH (const workload_cost, w,
              LIST_HEAD_OF(a->costs, workload_cost, BUFFER_COUNT(a->costs, workload_cost) == 1)) {
        const offer_cost *best = BUFFER_ITEMS(w->offers, offer_cost);
        if (isfinite(best->usd_per_million_delivered)) {
            write_tile(out,
                       pool_printf(memory, "$%s", figure(best->usd_per_million_delivered).text),
                       pool_printf(memory, "for a million good tokens at %s%s",
                                   provider_label(best->provider),
                                   w->offers.size > sizeof *best ? ", the best offer" : ""));
        }
    }
    fputs("</section>\n", out);
    write_map(out, hosts, memory);
}

static const char *explain(const verdict *v, pool *memory)
{
    const char *todo = advice(&v->hosts, memory);
    if (v->outcome == PASS && (v->of_machine || !v->samples)) {
        return "Every host that was tested meets the contract.";
    }
    if (v->outcome == PASS) {
        return pool_printf(memory, "The fleet meets the contract, at %g%% confidence. %s",
                           100 * v->confidence, todo);
    }
    if (v->outcome == FAIL) {
        return pool_printf(memory, "The contract is not met. %s", todo);
    }
    if (v->more_to_pass > 0) {
        return pool_printf(memory, "There is too little evidence. A pass takes %s with no miss. %s",
                           counted(v->more_to_pass, "more rental").text, todo);
    }
    return pool_printf(memory, "Some results are missing or unclear. %s", todo);
}

void summary_write_verdict(FILE *out, const verdict *v, pool *memory)
{
    static const char *const titles[2][FAIL + 1] = {
        {"Pass: accept", "Undecided: do not accept yet", "Fail: do not accept"},
        {"Keep this machine", "Undecided: test this machine again", "Return this machine"}};
    write_banner(out, v->outcome, titles[v->of_machine][v->outcome], explain(v, memory));
    fputs("<section class=\"tiles\">", out);
    write_host_tiles(out, &v->hosts, memory);
    fputs("</section>\n", out);
    write_map(out, &v->hosts, memory);
}
