/* What follows from the rows of doctor's benchmark. */
#include "measure/doctor/stages.h"

/* A rate this close to a limit is bound by it. */
#define NEAR 0.7

/* The fastest row of this work and pattern; by `path` unless that is NULL. */
static const json_t *best(const json_t *results, const char *path, const char *work,
                          const char *pattern)
{
    const json_t *rows = json_object_get(results, "rows");
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if ((!path || strcmp(member_text(row, "path"), path) == 0) &&
            strcmp(member_text(row, "work"), work) == 0 &&
            strcmp(member_text(row, "pattern"), pattern) == 0 &&
            member_number(row, "gb_per_s") > member_number(found, "gb_per_s")) {
            found = row;
        }
    }
    return found;
}

static json_t *name_bottleneck(const json_t *results, const char *pattern)
{
    double cold = member_number(best(results, NULL, "read", pattern), "gb_per_s");
    double warm = member_number(best(results, NULL, "warm_read", pattern), "gb_per_s");
    double link = member_number(results, "link_gb_per_s");
    if (link > 0 && cold >= NEAR * link) {
        return json_pack("{ss so}", "name", "link", "text",
                         json_sprintf("the link to the GPU: cold reads reach %.3g of its %.3g GB/s",
                                      cold, link));
    }
    if (cold < NEAR * warm) {
        return json_pack("{ss so}", "name", "storage", "text",
                         json_sprintf("the storage: it gives %.3g GB/s, where the same bytes come "
                                      "from memory at %.3g GB/s",
                                      cold, warm));
    }
    return json_pack("{ss so}", "name", "cpu", "text",
                     json_sprintf("the CPU and its memory: the storage gives %.3g GB/s, and the "
                                  "page cache little more or less, %.3g GB/s",
                                  cold, warm));
}

/* With a direct path, that is the measure. Without, only the cost of trying it can be known. */
static json_t *price_fallback(const json_t *results, const char *pattern, bool direct)
{
    bool has_gpu = json_object_get(results, "link_gb_per_s");
    const char *taken = !has_gpu ? "host" : direct ? "staged" : "auto";
    const char *against = !has_gpu ? "posix" : direct ? "gds" : "staged";
    const json_t *ours = best(results, taken, "read", pattern);
    const json_t *other = best(results, against, "read", pattern);
    if (!ours || !other) {
        return json_null();
    }
    double rate = member_number(ours, "gb_per_s") / member_number(other, "gb_per_s");
    return json_pack(
        "{ss ss sf so}", "path", taken, "against", against, "rate_ratio", rate, "text",
        json_sprintf("`%s` %s, at %.0f%% of the cold rate of `%s`, and with %.2g CPU seconds a GB "
                     "against %.2g",
                     taken,
                     has_gpu && !direct ? "tried cuFile, fell back, and gave the right bytes"
                                        : "gave the right bytes",
                     100 * rate, against, member_number(ours, "cpu_s_per_gb"),
                     member_number(other, "cpu_s_per_gb")));
}

void doctor_summarise(json_t *results, bool direct, const training_preset *preset)
{
    const char *pattern = best(results, NULL, "read", "dataset") ? "dataset" : "large";
    json_object_set_new(results, "bottleneck", name_bottleneck(results, pattern));
    json_object_set_new(results, "fallback", price_fallback(results, pattern, direct));
    if (preset) {
        const json_t *row =
            best(results, NULL, "read", strcmp(pattern, "dataset") == 0 ? pattern : "preset");
        json_object_set_new(results, "preset",
                            preset_conclude(preset, member_number(row, "gb_per_s")));
    }
}
