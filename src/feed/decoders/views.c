#include "feed/decoders/views.h"

#include <stdio.h>

#define NAME_MAX_BYTES 200

array_type view_set_type(const view_set *s, const char *dtype_name, uint32_t rank,
                         const int64_t *shape)
{
    array_type type = {dtype_named(dtype_name), s->options.views > 0, {s->options.views}};
    for (uint32_t i = 0; i < rank; i++) {
        type.shape[type.rank++] = shape[i];
    }
    return type;
}

static tw_status add_extra(decoder *d, const char *set_name, const char *name, array_type type,
                           tw_error *error)
{
    char whole[2 * NAME_MAX_BYTES];
    snprintf(whole, sizeof whole, "%s%s%s", set_name, *set_name && *name ? "." : "", name);
    return schema_add(&d->extras, &(field){whole, TW_KIND_NUMBER, type}, error);
}

static tw_status check_set(const tw_images_options *o, bool is_first, tw_error *error)
{
    if (o->views > VIEWS_MAX) {
        return fail(error, TW_INVALID, "`views` is %u, and the limit is %d", o->views, VIEWS_MAX);
    }
    if (o->views > 1 && (!o->train || o->fit != TW_FIT_CROP)) {
        return fail(error, TW_INVALID, "several `views` need random crops, or they would be alike");
    }
    if (o->channels_last && (o->views > 0 || !is_first)) {
        return fail(error, TW_INVALID, "`channels_last` is not available for views");
    }
    if (!is_first && (o->is_mask || !o->name || !*o->name || strlen(o->name) > NAME_MAX_BYTES)) {
        return fail(error, TW_INVALID, "more views are images, with a name of 1 to %d bytes",
                    NAME_MAX_BYTES);
    }
    return TW_OK;
}

static tw_status add_set(views *v, decoder *d, const tw_images_options *given, tw_error *error)
{
    bool is_first = v->set_count == 0;
    view_set *s = &v->sets[v->set_count++];
    const tw_images_options *o = &s->options;
    TRY(crop_read_options(given, &s->options, &s->format, error));
    TRY(check_set(o, is_first, error));
    array_type type = view_set_type(s, o->dtype, 3, (const int64_t[]){3, o->height, o->width});
    s->count = MAX(o->views, 1);
    s->view_bytes = array_bytes(&type) / s->count;
    v->total += s->count;
    const char *name = is_first ? "" : o->name;
    if (is_first) {
        d->type = type;
    } else {
        s->extra = schema_count(&d->extras);
        TRY(add_extra(d, name, "", type, error));
    }
    if (!o->geometry) {
        return TW_OK;
    }
    s->crop_extra = schema_count(&d->extras);
    TRY(add_extra(d, name, "crop", view_set_type(s, "float32", 1, (const int64_t[]){4}), error));
    return add_extra(d, name, "flip", view_set_type(s, "bool", 0, NULL), error);
}

tw_status views_open(views *v, decoder *d, const tw_images_options *given, tw_error *error)
{
    for (; given; given = v->sets[v->set_count - 1].options.more_views) {
        if (v->set_count == VIEW_SETS_MAX) {
            return fail(error, TW_INVALID, "an image has at most %d kinds of view", VIEW_SETS_MAX);
        }
        TRY(add_set(v, d, given, error));
    }
    const tw_images_options *o = &v->sets->options;
    d->output_bytes = array_bytes(&d->type);
    d->channels_last = o->channels_last;
    d->skips_damaged = o->skip_corrupt;
    v->size_extra = schema_count(&d->extras);
    array_type sides = {dtype_named("int64"), 1, {2}};
    return o->geometry ? add_extra(d, "", "image_size", sides, error) : TW_OK;
}

/* The first view is the crop that the sample gets without views. */
crop views_crop(const views *v, unsigned set, uint32_t view, uint64_t key, const image_facts *facts)
{
    uint64_t number = (uint64_t)set * VIEWS_MAX + view;
    return crop_plan(&v->sets[set].options, number == 0 ? key : mix64(key + number), facts->width,
                     facts->height);
}

static image_span united(image_span a, image_span b)
{
    return (image_span){MIN(a.start, b.start), MAX(a.end, b.end)};
}

image_region views_need(const views *v, uint64_t key, const image_facts *facts)
{
    image_region all = {0};
    for (unsigned set = 0; set < v->set_count; set++) {
        for (uint32_t view = 0; view < v->sets[set].count; view++) {
            crop c = views_crop(v, set, view, key, facts);
            image_region one = crop_needs(&v->sets->options, &c);
            all = all.shrink == 0 ? one
                                  : (image_region){united(all.x, one.x), united(all.y, one.y),
                                                   MIN(all.shrink, one.shrink)};
        }
    }
    return all;
}

uint8_t *views_output(const views *v, const decode_job *job, unsigned set, uint64_t position)
{
    const view_set *s = &v->sets[set];
    uint8_t *column = set == 0 ? decode_output(job) : decode_extra(job, s->extra);
    return column + position * s->count * s->view_bytes;
}

/* Frees the values. A copy from pageable memory has left it when the call returns. */
static tw_status write_extra(const decode_job *job, unsigned extra, buffer *values, void *stream,
                             tw_status status, tw_error *error)
{
    status = status == TW_OK && values->failed ? fail_memory(error) : status;
    if (status == TW_OK && values->size > 0) {
        status = batch_copy_in(job->to, values->data, decode_extra(job, extra), values->size,
                               stream, error);
    }
    buffer_free(values);
    return status;
}

static tw_status write_crops(const views *v, unsigned set, const decode_job *job,
                             const image_facts *facts, void *stream, tw_error *error)
{
    const view_set *s = &v->sets[set];
    buffer boxes = {0};
    buffer flips = {0};
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        for (uint32_t view = 0; !job->damage[i] && view < s->count; view++) {
            crop c = views_crop(v, set, view, decode_key(job, i), &facts[i]);
            double across = c.x.size / c.x.resized;
            double down = c.y.size / c.y.resized;
            const float box[] = {(float)(c.x.start + c.x.origin * across),
                                 (float)(c.y.start + c.y.origin * down),
                                 (float)(c.x.output * across), (float)(c.y.output * down)};
            buffer_append(&boxes, box, sizeof box);
            buffer_add_byte(&flips, (char)c.flip);
        }
    }
    tw_status status = write_extra(job, s->crop_extra, &boxes, stream, TW_OK, error);
    return write_extra(job, s->crop_extra + 1, &flips, stream, status, error);
}

tw_status views_write_geometry(const views *v, const decode_job *job, const image_facts *facts,
                               void *stream, tw_error *error)
{
    for (unsigned set = 0; set < v->set_count; set++) {
        if (v->sets[set].options.geometry) {
            TRY(write_crops(v, set, job, facts, stream, error));
        }
    }
    if (!v->sets->options.geometry) {
        return TW_OK;
    }
    buffer sizes = {0};
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        const int64_t sides[] = {facts[i].height, facts[i].width};
        buffer_append(&sizes, sides, job->damage[i] ? 0 : sizeof sides);
    }
    return write_extra(job, v->size_extra, &sizes, stream, TW_OK, error);
}
