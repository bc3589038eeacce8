/* Prepares images: each is made as small as its decoder's options allow, with its shape kept, and
 * stored as a JPEG. One that is no larger than that stays as it is, and so do all other fields. */
#include "base/crc32c.h"
#include "base/options.h"
#include "feed/decoders/resample.h"
#include "feed/decoders/views.h"
#include "feed/media/image_file.h"
#include "feed/media/jpeg_file.h"
#include "feed/prepare/preparer.h"
#include "feed/scanned.h"

#include <math.h>
#include <stdlib.h>

#define SIZE_FIELD "original_size"

extern const decoder_ops images_decoder;

typedef struct image_preparer {
    tw_images_options options[TW_FIELDS_MAX]; /* for each field; zeros for one that is copied */
    resample_format formats[TW_FIELDS_MAX];
    const field *labels[TW_FIELDS_MAX]; /* the source's field, if it is a label; else NULL */
    class_list classes[TW_FIELDS_MAX];
    unsigned fields;
    int sized_field; /* whose size becomes SIZE_FIELD, or -1 */
} image_preparer;

typedef struct shrinker {
    buffer pixels;
    buffer weights;
    buffer smaller;
} shrinker;

static bool is_asked_for(const tw_prepare_options *options)
{
    return options->decodings && *options->decodings;
}

/* A loader takes a prepared file's labels only from its index, which holds int64. */
static tw_status add_label(preparation *p, image_preparer *t, const field *f, tw_error *error)
{
    t->labels[t->fields] = f;
    field label = {
        f->name, TW_KIND_NUMBER, {dtype_named("int64")}, .is_inline = true, .classes = f->classes};
    TRY(class_list_open(&t->classes[t->fields], f->classes, false, error));
    return schema_add(&p->outputs, &label, error);
}

static tw_status copy_fields(preparation *p, image_preparer *t, tw_error *error)
{
    const tw_source *s = p->source;
    if (s->shown.fields > TW_FIELDS_MAX) {
        return fail(error, TW_INVALID, "%s has %u fields, and images are prepared with at most %d",
                    s->table->address, s->shown.fields, TW_FIELDS_MAX);
    }
    for (; t->fields < s->shown.fields; t->fields++) {
        const field *f = BUFFER_ITEMS(s->fields, source_field)[t->fields].field;
        p->inputs[t->fields] = f->name;
        p->mean_bytes += f->bytes / MAX(s->table->rows, 1);
        bool has_names = f->kind == TW_KIND_TEXT && f->classes.size > 0;
        if (field_is_label(f) && (field_is_integer(f) || has_names)) {
            TRY(add_label(p, t, f, error));
        } else {
            TRY(schema_add(&p->outputs, f, error));
        }
    }
    return TW_OK;
}

static tw_status take_decoding(preparation *p, image_preparer *t, const tw_decoding *given,
                               tw_error *error)
{
    tw_decoding one;
    TRY(options_read(&one, given, error));
    if (!one.images) {
        return fail(error, TW_INVALID, "only tokens and images can be prepared");
    }
    /* A mask follows its image at any size. */
    if (images_are_masks(one.images)) {
        return TW_OK;
    }
    const char *name = one.field;
    if (!name) {
        TRY(scanned_choose_field(&(tw_loader_options){.source = p->source}, &images_decoder, &name,
                                 error));
    }
    int number = schema_find(&p->outputs, slice_of(name));
    if (number < 0 || schema_field(&p->outputs, (unsigned)number)->kind != TW_KIND_BYTES) {
        return fail(error, TW_INVALID, "%s has no field \"%s\" of bytes", p->source->table->address,
                    name);
    }
    tw_images_options *o = &t->options[number];
    TRY(crop_read_options(one.images, o, &t->formats[number], error));
    const uint32_t choices[] = {
        (uint32_t)number, o->height,        o->width,    o->resize,
        o->fit,           o->interpolation, o->no_draft, o->exif_orientation};
    p->digest = mix64(p->digest + crc32c(choices, sizeof choices));
    p->skips_corrupt |= o->skip_corrupt;
    t->sized_field = t->sized_field < 0 ? number : t->sized_field;
    return TW_OK;
}

static tw_status open_images(preparation *p, tw_error *error)
{
    image_preparer *t = p->state = calloc(1, sizeof *t);
    if (!t) {
        return fail_memory(error);
    }
    t->sized_field = -1;
    p->keeps_keys = true;
    p->skips_corrupt = p->source->table->options.skip_corrupt;
    TRY(copy_fields(p, t, error));
    for (const tw_decoding *const *given = p->options->decodings; *given; given++) {
        TRY(take_decoding(p, t, *given, error));
    }
    if (t->sized_field < 0) {
        return fail(error, TW_INVALID, "masks are prepared only beside their images");
    }
    /* A source that was prepared before knows the first size already. */
    if (schema_find(&p->outputs, slice_of(SIZE_FIELD)) >= 0) {
        t->sized_field = -1;
        return TW_OK;
    }
    field sides = {SIZE_FIELD, TW_KIND_NUMBER, {dtype_named("int64"), 1, {2}}};
    return schema_add(&p->outputs, &sides, error);
}

static void close_images(preparation *p)
{
    image_preparer *t = p->state;
    for (size_t i = 0; i < TW_FIELDS_MAX; i++) {
        class_list_free(&t->classes[i]);
    }
    free(t);
}

/* All of an image, at the size from which a loader with these options takes its output. */
static crop plan_size(const tw_images_options *given, const image_facts *facts)
{
    tw_images_options o = *given;
    o.train = false;
    crop c = crop_plan(&o, 0, facts->width, facts->height);
    if (o.fit == TW_FIT_STRETCH) {
        double factor = fmax(c.x.resized / c.x.size, c.y.resized / c.y.size);
        c.x.resized = rint(c.x.size * factor);
        c.y.resized = rint(c.y.size * factor);
    }
    c.x.origin = c.y.origin = 0;
    c.x.output = c.x.resized = fmin(c.x.resized, c.x.size);
    c.y.output = c.y.resized = fmin(c.y.resized, c.y.size);
    return c;
}

static tw_status shrink(const image_preparer *t, unsigned number, slice data, shrinker *s,
                        image_facts *facts, buffer *file, tw_error *error)
{
    const tw_images_options *o = &t->options[number];
    tw_images_options upright = *o;
    upright.exif_orientation = true;
    image_facts stated;
    TRY(image_inspect(&upright, data, &stated, error));
    TRY(image_inspect(o, data, facts, error));
    crop c = plan_size(o, facts);
    image_region region = crop_needs(o, &c);
    TRY(image_decode(o, data, facts, &region, &s->pixels, error));
    if (c.x.resized == c.x.size && c.y.resized == c.y.size && !facts->orientation) {
        buffer_add(file, data);
        return TW_OK;
    }
    resample_format format = {(int)c.x.output, (int)c.y.output,
                              RESAMPLE_UINT8,  true,
                              {1, 1, 1},       .is_cubic = t->formats[number].is_cubic};
    resample_job job =
        crop_job(&c, &region, (uintptr_t)s->pixels.data, 3 * region_pixels(&region, region.x));
    buffer_clear(&s->smaller);
    job.target =
        (uintptr_t)buffer_extend(&s->smaller, 3 * (size_t)format.width * (size_t)format.height);
    if (!job.target || !resample_on_host(&job, &format, &s->weights)) {
        return fail_memory(error);
    }
    /* An orientation that is not applied now can still be applied by a loader. */
    return jpeg_encode(s->smaller.data, (uint32_t)format.width, (uint32_t)format.height,
                       facts->orientation ? 0 : stated.orientation, file, error);
}

static tw_status copy_value(const image_preparer *t, unsigned number, slice value, rows *to,
                            tw_error *error)
{
    const field *f = t->labels[number];
    int64_t label = -1;
    if (f && value.size > 0 && f->kind == TW_KIND_TEXT) {
        TRY(class_list_find(&t->classes[number], value, &label, error));
    } else if (f && value.size > 0) {
        label = field_integer(f, value.data);
    }
    if (f || value.data) {
        rows_set(to, number, f ? (slice){(const char *)&label, sizeof label} : value);
    }
    return TW_OK;
}

static tw_status convert_row(const image_preparer *t, const rows *from, uint32_t row, shrinker *s,
                             rows *to, tw_error *error)
{
    for (unsigned number = 0; number < t->fields; number++) {
        slice value = rows_value(from, number, row);
        if (t->options[number].height == 0) {
            TRY(copy_value(t, number, value, to, error));
            continue;
        }
        image_facts facts;
        buffer *data = &to->columns[number].data;
        size_t start = data->size;
        TRY(shrink(t, number, value.data ? value : slice_of(""), s, &facts, data, error));
        rows_set_tail(to, number, start);
        if ((int)number == t->sized_field) {
            const int64_t sides[] = {facts.height, facts.width};
            rows_set(to, t->fields, (slice){(const char *)sides, sizeof sides});
        }
    }
    return rows_end(to, error);
}

static tw_status convert(preparation *p, const rows *from, uint64_t first, rows *to,
                         tw_error *error)
{
    shrinker s = {0};
    tw_status status = TW_OK;
    for (uint32_t i = 0; status == TW_OK && i < from->count; i++) {
        status = convert_row(p->state, from, i, &s, to, error);
        if (status == TW_CORRUPT) {
            status = p->skips_corrupt ? rows_end_bad(to, "skipped", error)
                                      : source_blame_sample(p->source, first + i, status, error);
        }
    }
    buffer_free(&s.pixels);
    buffer_free(&s.weights);
    buffer_free(&s.smaller);
    return status;
}

const preparer_ops images_preparer = {is_asked_for, open_images, close_images, convert};
