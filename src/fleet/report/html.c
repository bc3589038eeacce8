#include "fleet/report/html.h"

#include "fleet/phrase.h"
#include "fleet/report/analysis_layout.h"
#include "fleet/warnings.h"

static const char head[] =
    "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "style-src 'unsafe-inline'; img-src data:\">\n"
    "<link rel=\"icon\" href=\"data:,\"><title>GPU fleet report</title>\n<style>\n"
    ":root{color-scheme:light dark;--ink:#1b2430;--dim:#596473;--line:#dde2e8;--paper:#fff;"
    "--wash:#f1f5fa;--dot:#1f66b3;--slow:#c2410c}\n"
    "@media screen and (prefers-color-scheme:dark){:root{--ink:#e7ebf0;--dim:#9da9b8;"
    "--line:#343d49;--paper:#14181e;--wash:#1e2630;--dot:#6db0f7;--slow:#fb923c}}\n"
    "body{margin:0;background:var(--paper);color:var(--ink);font:16px/1.5 system-ui,sans-serif}\n"
    "main{max-width:62rem;margin:auto;padding:1.5rem 1rem 3rem;overflow-wrap:anywhere}\n"
    "h1{font-size:1.7rem;margin:0}h3{font-size:1.05rem;margin:2rem 0 .5rem}\n"
    "h2{font-size:1.25rem;margin:2.5rem 0 .4rem;padding-top:1rem;border-top:2px solid "
    "var(--line)}\n"
    "h1+p+h2{border:0;margin-top:0}p{margin:.35rem 0;color:var(--dim);font-size:.92rem}\n"
    "ul{margin:0;padding-left:1.2rem}li{margin:.35rem 0}\n"
    "ul:first-of-type li:first-child{list-style:none;margin:.5rem 0 1rem -1.2rem;padding:.8rem "
    "1rem;"
    "background:var(--wash);border-left:4px solid var(--dot);font-size:1.15rem}\n"
    ".scroll{overflow-x:auto;margin:.9rem 0}\n"
    "table{border-collapse:collapse;font-size:.85rem;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.25rem .6rem;text-align:left;white-space:nowrap;"
    "border-bottom:1px solid var(--line)}\n"
    "th{color:var(--dim);font-weight:600}.n{text-align:right}tr>:first-child{padding-left:0}\n"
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
    "</style></head><body><main>\n<h1>GPU fleet report</h1>\n";

static const char method[] =
    "<h2>Method</h2>\n<p>A GPU's figure is the median of its runs, and percentiles are over GPUs. "
    "Their 95% intervals assume no distribution, but take the GPUs as independent; \"?\" is an end "
    "that needs more GPUs. A range is (max − min) / mean, and grows with the size of its sample. "
    "Variances are by restricted maximum likelihood, with GPUs nested in providers. Clusters are "
    "by Hartigan's dip test. Different GPU models, form factors, MIG slices and settings are never "
    "pooled. The report says what was measured, and not why.</p>\n";

tw_status analysis_write_html(FILE *out, const analysis *a, tw_error *error)
{
    layout l = analysis_layout(a);
    buffer warnings = fleet_warnings(a->fleet);
    if (warnings.size > 0) {
        layout_add(&l, BLOCK_HEADING, "Notes on the data");
    }
    FOR_EACH (const warning, w, warnings) {
        layout_add(&l, BLOCK_ITEM, "%s", w->message);
    }
    fprintf(out, "%s<p>%s", head, counted(a->records, "record").text);
    if (a->first_s != NO_TIME) {
        fprintf(out, " from %s to %s", date_of(a->first_s).text, date_of(a->last_s).text);
    }
    fprintf(out, ", judged by Tensorwell %s.</p>\n", tw_version());
    TRY(layout_write_html(out, &l, error));
    fprintf(out, "%s</main></body></html>\n", method);
    return TW_OK;
}
