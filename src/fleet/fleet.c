#include "fleet/fleet.h"

#include "record/cell.h"

const series *setup_series(const fleet *f, const setup *s, const char *metric)
{
    FOR_EACH (const uint32_t, index, s->series) {
        const series *one = fleet_series(f, *index);
        if (cell_names_match(slice_of(fleet_label(f, one->metric)), slice_of(metric))) {
            return one;
        }
    }
    return NULL;
}

bool fleet_has_metric(const fleet *f, const char *metric)
{
    FOR_EACH (const setup, s, f->setups) {
        if (setup_series(f, s, metric)) {
            return true;
        }
    }
    return false;
}

const char *setup_setting(const setup *s, const char *name)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (s->settings, key, value) {
        if (cell_names_match(slice_of(key), slice_of(name))) {
            return json_string_value(value);
        }
    }
    return NULL;
}

void fleet_free(fleet *f)
{
    FOR_EACH (setup, s, f->setups) {
        json_decref(s->settings);
        buffer_free(&s->series);
    }
    FOR_EACH (series, s, f->series) {
        buffer_free(&s->points);
    }
    string_table *tables[] = {&f->gpus,       &f->providers,  &f->places,  &f->labels,
                              &f->setup_keys, &f->identities, &f->machines};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        string_free(tables[i]);
    }
    buffer *buffers[] = {&f->runs,  &f->setups,   &f->series,  &f->owners,
                         &f->sheet, &f->warnings, &f->scratch, &f->collectives};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffer_free(buffers[i]);
    }
    json_decref(f->warning_index);
    pool_free(&f->pool);
}
