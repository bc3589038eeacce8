#include "fleet/report/charts.h"

#include "fleet/phrase.h"
#include "fleet/report/markup.h"
#include "fleet/stats/cost.h"

#define DOTS_MAX 3000 /* in a chart */
#define PROVIDERS_MAX 40
#define OFFERS_SHOWN_MAX 20
#define ROW_HEIGHT 44
#define TICKS 5

typedef struct axis {
    double low;
    double high;
    double step;
} axis;

/* With a margin at both ends, and ticks at round numbers. */
static axis axis_over(double low, double high)
{
    double margin = fmax(0.07 * (high - low), fmax(1e-3 * fabs(high), 1e-12));
    axis a = {low - margin, high + margin};
    double rough = (a.high - a.low) / TICKS;
    double unit = pow(10, floor(log10(rough)));
    a.step = unit * (rough > 5 * unit     ? 10
                     : rough > 2.5 * unit ? 5
                     : rough > 2 * unit   ? 2.5
                     : rough > unit       ? 2
                                          : 1);
    return a;
}

static double place(const axis *a, double value)
{
    return 100 * (value - a->low) / (a->high - a->low);
}

/* The ticks, from 0; NAN past the last. */
static double tick(const axis *a, int number)
{
    double value = (ceil(a->low / a->step) + number) * a->step;
    return value < a->high && number <= TICKS ? value + 0.0 : NAN;
}

static void draw_upright(FILE *out, const char *class, double x)
{
    fprintf(out, "<line class=\"%s\" x1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"100%%\"/>", class, x, x);
}

static void draw_dot(FILE *out, const population *p, const gpu_runs *c, const axis *a, double limit)
{
    double sign = series_sign(p->series);
    double height = fmod((double)(c - p->gpus) * 0.618034 + 0.5, 1);
    fprintf(out, "<circle%s cx=\"%.2f%%\" cy=\"%.0f\" r=\"3\"><title>",
            sign * c->median < sign * limit ? " class=\"slow\"" : "", place(a, c->median),
            9 + height * (ROW_HEIGHT - 18));
    html_text(out, slice_of(pool_text(p->pool, fleet_gpu(p->fleet, c->name))));
    fprintf(out, ": %s</title></circle>", figure(c->median).text);
}

static void draw_provider(FILE *out, const population *p, const provider_gpus *h, const axis *a,
                          double limit)
{
    double p5 = place(a, quantile_of(h->medians, h->count, 0.05));
    double p95 = place(a, quantile_of(h->medians, h->count, 0.95));
    fprintf(out, "<svg height=\"%d\">", ROW_HEIGHT);
    for (int i = 0; !isnan(tick(a, i)); i++) {
        draw_upright(out, "grid", place(a, tick(a, i)));
    }
    fprintf(out, "<rect class=\"band\" x=\"%.2f%%\" width=\"%.2f%%\" y=\"4\" height=\"%d\"/>", p5,
            p95 - p5, ROW_HEIGHT - 8);
    size_t stride = divide_up(p->count, DOTS_MAX);
    for (size_t i = 0; i < h->count; i++) {
        if (i % stride == 0 || i + 1 == h->count) {
            draw_dot(out, p, &h->gpus[i], a, limit);
        }
    }
    double median = place(a, quantile_of(h->medians, h->count, 0.5));
    fprintf(out, "<line class=\"median\" x1=\"%.2f%%\" x2=\"%.2f%%\" y1=\"4\" y2=\"%d\"/></svg>\n",
            median, median, ROW_HEIGHT - 4);
}

static void draw_providers(FILE *out, const population *p, const group *g)
{
    axis a = axis_over(p->sorted[0], p->sorted[p->count - 1]);
    FOR_EACH (const provider_figures, one,
              LIST_HEAD_OF(g->providers, provider_figures, PROVIDERS_MAX)) {
        const provider_gpus *h = p->providers;
        while (h->provider != one->id) {
            h++;
        }
        fputs("<div>", out);
        html_text(out, slice_of(provider_label(one->name)));
        fprintf(out, " <small>%s</small></div>", counted(h->count, "GPU").text);
        draw_provider(out, p, h, &a, g->slow.count ? g->slow.limit : NAN);
    }
    fputs("<div></div><svg height=\"22\">", out);
    for (int i = 0; !isnan(tick(&a, i)); i++) {
        double x = place(&a, tick(&a, i));
        fprintf(out, "<text%s x=\"%.2f%%\" y=\"15\">%g</text>",
                x < 6    ? " class=\"start\""
                : x > 94 ? " class=\"end\""
                         : "",
                x, tick(&a, i));
    }
    fputs("</svg>", out);
}

void chart_dots(FILE *out, const void *subject, pool *memory)
{
    const group *g = subject;
    population p;
    if (population_open(&p, g->fleet, g->name.series, memory)) {
        fputs("<figure class=\"dots\"><div class=\"rows\">\n", out);
        draw_providers(out, &p, g);
        fprintf(out,
                "</div><figcaption>A dot for each %s%s. The line is the median, and the band goes "
                "from P5 to P95.%s</figcaption></figure>",
                p.count > DOTS_MAX ? counted(divide_up(p.count, DOTS_MAX), "GPU").text : "GPU",
                g->slow.count > 0 ? ", orange if it is slow" : "",
                p.provider_count > PROVIDERS_MAX ? " Only the best providers are drawn." : "");
    }
    population_free(&p);
}

void chart_layers(FILE *out, const void *subject, pool *memory)
{
    const layer *layers = ((const group *)subject)->layers;
    double widest = 1e-9;
    for (level i = 0; i < LEVEL_COUNT; i++) {
        widest = fmax(widest, layers[i].range);
    }
    fputs("<figure class=\"layers\"><div class=\"rows\">\n", out);
    for (level i = 0; i < LEVEL_COUNT; i++) {
        const layer *l = &layers[i];
        double width = l->count ? 55 * l->range / widest : 0;
        fprintf(out,
                "<div>%s</div><svg height=\"22\"><rect class=\"bar\" y=\"4\" height=\"14\" "
                "width=\"%.2f%%\"/><text class=\"start\" x=\"%.2f%%\" dx=\"6\" y=\"15\">",
                level_names[i].title, width, width);
        if (l->count) {
            fprintf(out, "%s, %s", percent(l->range).text,
                    counted(l->count, level_names[i].member).text);
        }
        fprintf(out, "%s</text></svg>\n", l->count ? "" : "not measured");
    }
    fputs("</div><figcaption>The three layers of variation, as (max − min) / mean. The first two "
          "are medians over GPUs and over providers.</figcaption></figure>",
          out);
}

static interval widen(interval all, const double *percentiles)
{
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        all = (interval){fmin(all.low, percentiles[i]), fmax(all.high, percentiles[i])};
    }
    return all;
}

/* The line joins an offer's slow and dear end to its fast and cheap one, through the median. */
static void draw_reach(FILE *out, const offer_cost *c, const axis *x, const axis *y)
{
    const double *rates = c->tokens_per_s_per_gpu;
    const double *costs = c->usd_per_million;
    for (size_t end = P5; end <= P95; end += P95 - P5) {
        if (!isnan(costs[P95 - end])) {
            fprintf(
                out,
                "<line class=\"reach\" x1=\"%.2f%%\" y1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"%.2f%%\"/>",
                place(x, rates[P50]), 100 - place(y, costs[P50]), place(x, rates[end]),
                100 - place(y, costs[P95 - end]));
        }
    }
}

static void draw_cost_axes(FILE *out, const axis *x, const axis *y)
{
    for (int i = 0; !isnan(tick(x, i)); i++) {
        draw_upright(out, "grid", place(x, tick(x, i)));
        fprintf(out, "<text x=\"%.2f%%\" y=\"100%%\" dy=\"16\">%g</text>", place(x, tick(x, i)),
                tick(x, i));
    }
    for (int i = 0; !isnan(tick(y, i)); i++) {
        double at = 100 - place(y, tick(y, i));
        fprintf(out,
                "<line class=\"grid\" x2=\"100%%\" y1=\"%.2f%%\" y2=\"%.2f%%\"/>"
                "<text class=\"end\" x=\"-6\" y=\"%.2f%%\" dy=\"4\">%g</text>",
                at, at, at, tick(y, i));
    }
    fputs("<text class=\"start\" x=\"-48\" y=\"-10\">Dollars for a million good tokens</text>"
          "<text x=\"50%\" y=\"100%\" dy=\"35\">Good tokens a second, for each GPU</text>\n",
          out);
}

void chart_cost(FILE *out, const void *subject, pool *memory)
{
    buffer shown =
        LIST_HEAD_OF(((const workload_cost *)subject)->offers, offer_cost, OFFERS_SHOWN_MAX);
    const offer_cost *offers = BUFFER_ITEMS(shown, offer_cost);
    interval rates = {INFINITY, -INFINITY};
    interval costs = rates;
    size_t count = 0; /* of those with a cost, which come first */
    FOR_EACH (const offer_cost, c, shown) {
        rates = widen(rates, c->tokens_per_s_per_gpu);
        costs = widen(costs, c->usd_per_million);
        count += count + 1 == c->rank && !isnan(c->usd_per_million[P50]);
    }
    if (count == 0) {
        return;
    }
    axis x = axis_over(rates.low, rates.high);
    axis y = axis_over(costs.low, costs.high);
    fputs("<figure class=\"cost\"><svg height=\"280\">", out);
    draw_cost_axes(out, &x, &y);
    for (size_t i = 0; i < count; i++) {
        draw_reach(out, &offers[i], &x, &y);
    }
    for (size_t i = count; i-- > 0;) {
        double left = place(&x, offers[i].tokens_per_s_per_gpu[P50]);
        double top = 100 - place(&y, offers[i].usd_per_million[P50]);
        fprintf(out,
                "<circle cx=\"%.2f%%\" cy=\"%.2f%%\" r=\"10\"/>"
                "<text class=\"rank\" x=\"%.2f%%\" y=\"%.2f%%\" dy=\"4\">%zu</text>\n",
                left, top, left, top, i + 1);
    }
    fputs("</svg><ol class=\"key\">", out);
    for (size_t i = 0; i < count; i++) {
        fputs("<li>", out);
        html_text(out, slice_of(provider_label(offers[i].provider)));
        fputc(' ', out);
        html_element(out, "small", slice_of(offers[i].terms));
        fputs("</li>", out);
    }
    fputs("</ol><figcaption>Each offer at its median GPU, with lines to P5 and P95. Lower is "
          "cheaper.</figcaption></figure>",
          out);
}
