#include "fleet/report/html.h"

#include "fleet/input/prices.h"
#include "fleet/phrase.h"
#include "fleet/report/analysis_layout.h"
#include "fleet/report/summary.h"
#include "fleet/report/verdict_layout.h"
#include "fleet/warnings.h"

static const char head[] =
    "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "style-src 'unsafe-inline'; img-src data:\">\n"
    "<link rel=\"icon\" href=\"data:,\">\n<style>\n"
    ":root{color-scheme:light dark;--ink:#1b2430;--dim:#596473;--line:#dde2e8;--paper:#fff;"
    "--wash:#f1f5fa;--dot:#1f66b3;--slow:#c2410c;--good:#15753c;--unsure:#946200;--bad:#c0262d}\n"
    "@media screen and (prefers-color-scheme:dark){:root{--ink:#e7ebf0;--dim:#9da9b8;"
    "--line:#343d49;--paper:#14181e;--wash:#1e2630;--dot:#6db0f7;--slow:#fb923c;--good:#5fd08a;--"
    "unsure:#f0c04e;--bad:#ff8585}}\n"
    "body{margin:0;background:var(--paper);color:var(--ink);font:16px/1.5 system-ui,sans-serif}\n"
    "main{max-width:62rem;margin:auto;padding:1.5rem 1rem 3rem;overflow-wrap:anywhere}\n"
    "h1{font-size:1.2rem;margin:0}h3{font-size:1.05rem;margin:2rem 0 .5rem}\n"
    "h2{font-size:1.25rem;margin:2.5rem 0 .4rem;padding-top:1rem;border-top:2px solid "
    "var(--line)}\n"
    ".good,.keep{--tone:var(--good)}.unsure,.retest{--tone:var(--unsure)}.bad,.replace{--tone:var(-"
    "-bad)}.watch{--tone:var(--dot)}\n"
    ".verdict{margin:1.2rem 0 1rem;padding:1.1rem 1.3rem;border-radius:.6rem;border-left:.45rem "
    "solid var(--tone);"
    "background:color-mix(in srgb,var(--tone) 9%,var(--paper))}\n"
    ".verdict strong{display:block;font-size:2rem;line-height:1.2;color:var(--tone)}.verdict "
    "span{font-size:1.15rem}\n"
    ".tiles{display:grid;grid-template-columns:repeat(auto-fit,minmax(12rem,1fr));gap:.8rem}\n"
    ".tiles div{padding:.8rem 1rem;border:1px solid var(--line);border-radius:.6rem}\n"
    ".tiles b{display:block;font-size:1.65rem;line-height:1.3}.tiles "
    "span{color:var(--dim);font-size:.9rem}\n"
    ".map div{display:flex;flex-wrap:wrap;gap:3px;margin-bottom:.4rem}\n"
    ".map "
    "i{display:inline-block;width:12px;height:12px;border-radius:3px;background:var(--tone);print-"
    "color-adjust:exact}\n"
    ".map .keep{opacity:.35}.map figcaption i{margin:0 .3rem -1px .7rem}\n"
    "p{margin:.35rem 0;color:var(--dim);font-size:.92rem}\n"
    "ul{margin:0;padding-left:1.2rem}li{margin:.35rem 0}\n"
    ".scroll{overflow-x:auto;margin:.9rem 0}\n"
    "table{border-collapse:collapse;font-size:.85rem;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.25rem .6rem;text-align:left;white-space:nowrap;"
    "border-bottom:1px solid var(--line)}\n"
    "th{color:var(--dim);font-weight:600}.n{text-align:right}tr>:first-child{padding-left:0}\n"
    ".wide{width:100%;font-size:.95rem}.wide td{vertical-align:top;padding-block:.5rem}.wide "
    "td:first-child{font-weight:600}\n"
    ".prose{white-space:normal;width:100%;min-width:9rem}\n"
    "@media screen and (max-width:40rem){.wide tr,.wide td{display:block}.wide "
    "tr:first-child{display:none}"
    ".wide tr{padding:.5rem 0;border-bottom:1px solid var(--line)}"
    ".wide td{padding:0;border:0;text-align:left;white-space:normal}"
    ".wide .n{color:var(--dim)}.wide .n:after{content:' a month'}}\n"
    "figure{margin:1rem 0;break-inside:avoid}figcaption{color:var(--dim);font-size:.82rem}\n"
    ".rows{display:grid;grid-template-columns:12rem minmax(0,1fr);gap:0 .8rem;align-items:center;"
    "font-size:.88rem}\n"
    "small{color:var(--dim)}svg{display:block;width:100%;overflow:visible}\n"
    "text{fill:var(--dim);font-size:12px;text-anchor:middle}.grid{stroke:var(--line)}\n"
    ".band{fill:var(--dot);opacity:.13}.median{stroke:var(--ink);stroke-width:2}\n"
    "circle,.bar{fill:var(--dot)}.dots circle{opacity:.65}.dots .slow{fill:var(--slow);opacity:1}\n"
    ".reach{stroke:var(--dot);stroke-width:2;opacity:.6}.start{text-anchor:start}\n"
    ".end{text-anchor:end}.rank{fill:var(--paper);font-weight:700}\n"
    ".cost svg{margin:2.4rem 0 2.8rem 3.2rem;width:calc(100% - 4.4rem)}\n"
    ".key{columns:18rem;font-size:.88rem;margin:0 0 .5rem}.key li{margin:0}\n"
    "@media (max-width:40rem){.rows{grid-template-columns:minmax(0,1fr)}}\n"
    "@media print{.scroll{overflow:visible}table{font-size:.62rem}}\n"
    "</style>";

static const char method[] =
    "<h2>Method</h2>\n<p>A GPU's figure is the median of its runs, and percentiles are over GPUs. "
    "Their 95% intervals assume no distribution, and count a host's GPUs as one; \"?\" is an end "
    "that needs more hosts. A range is (max − min) / mean, and grows with the size of its sample. "
    "Variances are by restricted maximum likelihood, with GPUs nested in providers. Clusters are "
    "by Hartigan's dip test. Different GPU models, form factors, MIG slices and settings are never "
    "pooled. The report says what was measured, and not why.</p>\n";

static const char verdict_method[] =
    "<h2>Method</h2>\n<p>A GPU's figure is the median of its runs. A limit on every GPU or host is "
    "checked directly. A limit on a "
    "percentile is a test of the count of allocations that miss it, which assumes no distribution. "
    "A month is 730 hours at the "
    "provider's price. These tests screen hardware, and cannot certify it.</p>\n";

static void write_start(FILE *out, const char *title, size_t records)
{
    fprintf(out, "%s<title>%s</title></head><body><main>\n<h1>%s</h1>\n<p>%s", head, title, title,
            counted(records, "record").text);
}

/* The notes name the buyer's files, and so perhaps other providers. */
static tw_status write_rest(FILE *out, layout *l, fleet *f, const char *end, tw_error *error)
{
    buffer warnings = f->options.only_provider ? (buffer){0} : fleet_warnings(f);
    if (warnings.size > 0) {
        layout_add(l, BLOCK_HEADING, "Notes on the data");
    }
    FOR_EACH (const warning, w, warnings) {
        layout_add(l, BLOCK_ITEM, "%s", w->message);
    }
    TRY(layout_write_html(out, l, error));
    fprintf(out, "%s</main></body></html>\n", end);
    return TW_OK;
}

static tw_status write_analysis(FILE *out, const analysis *a, tw_error *error)
{
    layout l = analysis_layout(a, true);
    write_start(out, "GPU fleet report", a->records);
    if (a->first_s != NO_TIME) {
        fprintf(out, " from %s to %s", date_of(a->first_s).text, date_of(a->last_s).text);
    }
    fprintf(out, ", judged by Tensorwell %s.</p>\n", tw_version());
    summary_write_analysis(out, a, &l.pool);
    return write_rest(out, &l, a->fleet, method, error);
}

/* Analyses the fleet again, with the provider's bare prices. */
static tw_status write_for_provider(FILE *out, const fleet *f, tw_error *error)
{
    fleet bare = *f;
    bare.sheet = bare.warnings = (buffer){0};
    bare.warning_index = NULL;
    bare.pool = (pool){0};
    FOR_EACH (const offer, o, f->sheet) {
        offer own = *o;
        own.usable_hours = MONTH_HOURS;
        own.overhead = own.egress_usd_per_hour = 0;
        LIST_ADD(bare.sheet, own);
    }
    analysis a = {0};
    tw_status status = bare.sheet.failed ? fail_memory(error) : fleet_analyse(&bare, &a, error);
    status = status == TW_OK ? write_analysis(out, &a, error) : status;
    pool_free(&a.pool);
    pool_free(&bare.pool);
    json_decref(bare.warning_index);
    buffer_free(&bare.warnings);
    buffer_free(&bare.sheet);
    return status;
}

tw_status analysis_write_html(FILE *out, const analysis *a, tw_error *error)
{
    return a->fleet->options.only_provider ? write_for_provider(out, a->fleet, error)
                                           : write_analysis(out, a, error);
}

tw_status verdict_write_html(FILE *out, const verdict *v, fleet *f, tw_error *error)
{
    layout l = verdict_layout(v, true);
    write_start(out, "GPU acceptance report", BUFFER_COUNT(f->runs, run));
    fprintf(out, ", judged by Tensorwell %s.</p>\n", tw_version());
    summary_write_verdict(out, v, &l.pool);
    return write_rest(out, &l, f, verdict_method, error);
}
