#include "measure/doctor/presets.h"

#include <math.h>

static const char *const preset_gpus[] = {"H100", "A100"};

const training_preset training_presets[PRESET_COUNT] = {
    {"unet3d", 146600628, 1, 7, 0.9, {0.323, 0.636}},
    {"resnet50", 114660, 1251, 400, 0.9, {0.224, 0.435}},
    {"cosmoflow", 2828486, 1, 1, 0.7, {0.0035, 0.00551}},
};

json_t *preset_conclude(const training_preset *p, double gb_per_s)
{
    json_t *gpus = json_array();
    for (size_t i = 0; i < COUNT_OF(preset_gpus); i++) {
        double needed = p->busy_share * p->sample_bytes * p->batch / p->step_s[i] / 1e9;
        json_array_append_new(gpus, json_pack("{ss sf sI}", "gpu", preset_gpus[i], "gb_per_s_each",
                                              needed, "fed", (json_int_t)floor(gb_per_s / needed)));
    }
    return json_pack("{ss sb sf sf so}", "name", p->name, "official", false, "gb_per_s", gb_per_s,
                     "busy_share", p->busy_share, "gpus", gpus);
}
