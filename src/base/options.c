#include "base/options.h"

#define FIRST_FIELDS_MAX 17

typedef struct field_span {
    uint16_t start;
    uint16_t end;
} field_span;

/* The fields that the first release had after `struct_size`. These lists never change. */
struct struct_layout {
    const char *name;
    field_span fields[FIRST_FIELDS_MAX];
};

/* Of the type TYPE, which each list defines for itself. */
#define FIELD(name)                                                                                \
    {                                                                                              \
        offsetof(TYPE, name), offsetof(TYPE, name) + sizeof(__typeof__(((TYPE *)0)->name))         \
    }

#define TYPE tw_store_options
const struct_layout store_options_layout = {
    "tw_store_options", {FIELD(write), FIELD(create), FIELD(cache_dir), FIELD(cache_bytes)}};
#undef TYPE

#define TYPE tw_transfer_options
const struct_layout transfer_options_layout = {
    "tw_transfer_options", {FIELD(store), FIELD(device), FIELD(path), FIELD(memory_budget_bytes)}};
#undef TYPE

#define TYPE tw_tensors_options
const struct_layout tensors_options_layout = {"tw_tensors_options", {FIELD(names)}};
#undef TYPE

#define TYPE tw_save_options
const struct_layout save_options_layout = {
    "tw_save_options", {FIELD(metadata), FIELD(stream), FIELD(snapshot_on_gpu)}};
#undef TYPE

#define TYPE tw_images_options
const struct_layout images_options_layout = {
    "tw_images_options",
    {FIELD(height), FIELD(width), FIELD(resize), FIELD(train), FIELD(no_flip), FIELD(channels_last),
     FIELD(skip_corrupt), FIELD(scale), FIELD(ratio), FIELD(mean), FIELD(std), FIELD(dtype)}};
#undef TYPE

#define TYPE tw_arrays_options
const struct_layout arrays_options_layout = {
    "tw_arrays_options", {FIELD(dtype), FIELD(shape), FIELD(rank), FIELD(split)}};
#undef TYPE

#define TYPE tw_loader_options
const struct_layout loader_options_layout = {
    "tw_loader_options",
    {FIELD(transfer), FIELD(batch_size), FIELD(shuffle), FIELD(seed), FIELD(drop_last), FIELD(rank),
     FIELD(world_size), FIELD(interrupted), FIELD(interrupted_context), FIELD(glob), FIELD(fields),
     FIELD(images), FIELD(arrays), FIELD(cache_dir), FIELD(cache_bytes)}};
#undef TYPE

#define TYPE tw_transfer_stats
const struct_layout transfer_stats_layout = {
    "tw_transfer_stats",
    {FIELD(mapped_bytes), FIELD(staged_bytes), FIELD(gds_bytes), FIELD(gds_compat_bytes),
     FIELD(host_bytes), FIELD(pinned_peak_bytes), FIELD(fallbacks), FIELD(fallback_reason),
     FIELD(s3_requests), FIELD(s3_retries), FIELD(s3_bytes), FIELD(cached_bytes), FIELD(rdma_bytes),
     FIELD(ucx_tcp_bytes), FIELD(ucx_shm_bytes), FIELD(ucx_transport), FIELD(ucx_in_gpu)}};
#undef TYPE

#define TYPE tw_loader_stats
const struct_layout loader_stats_layout = {
    "tw_loader_stats",
    {FIELD(samples), FIELD(batches), FIELD(bytes), FIELD(seconds), FIELD(wait_seconds),
     FIELD(cpu_seconds), FIELD(samples_per_second), FIELD(wait_share), FIELD(skipped),
     FIELD(hardware_images), FIELD(cuda_images), FIELD(cpu_images)}};
#undef TYPE

#define TYPE tw_source_options
const struct_layout source_options_layout = {"tw_source_options",
                                             {FIELD(store), FIELD(format), FIELD(glob),
                                              FIELD(dtype), FIELD(skip_corrupt), FIELD(manifest),
                                              FIELD(formats), FIELD(cache_dir), FIELD(cache_bytes),
                                              FIELD(interrupted), FIELD(progress), FIELD(context)}};
#undef TYPE

#define TYPE tw_format
const struct_layout format_layout = {
    "tw_format",
    {FIELD(name), FIELD(endings), FIELD(version), FIELD(index), FIELD(read), FIELD(context)}};
#undef TYPE

#define TYPE tw_decoding
const struct_layout decoding_layout = {"tw_decoding", {FIELD(field), FIELD(images), FIELD(arrays)}};
const struct_layout audio_options_layout = {"tw_audio_options"};
const struct_layout video_options_layout = {"tw_video_options"};
#undef TYPE

#define TYPE tw_tokens_options
const struct_layout tokens_options_layout = {
    "tw_tokens_options",
    {FIELD(length), FIELD(pack), FIELD(field), FIELD(mask), FIELD(has_pad_token),
     FIELD(skip_corrupt), FIELD(pad_token), FIELD(vocabulary), FIELD(tokenize), FIELD(context),
     FIELD(tokenizer), FIELD(chat_template)}};
#undef TYPE

#define TYPE tw_mix_source
const struct_layout mix_source_layout = {"tw_mix_source",
                                         {FIELD(name), FIELD(source), FIELD(weight)}};
#undef TYPE

#define TYPE tw_mix_stats
const struct_layout mix_stats_layout = {
    "tw_mix_stats",
    {FIELD(name), FIELD(weight), FIELD(share), FIELD(epochs), FIELD(samples), FIELD(tokens)}};
#undef TYPE

#define TYPE tw_prepare_options
const struct_layout prepare_options_layout = {
    "tw_prepare_options",
    {FIELD(store), FIELD(interrupted), FIELD(progress), FIELD(context), FIELD(tokens)}};
#undef TYPE

/* How far a caller's struct reaches, less a field that its size cuts in two. */
static size_t whole_bytes(const struct_layout *layout, size_t size)
{
    size_t first_release_bytes = 0;
    for (const field_span *f = layout->fields; f < layout->fields + FIRST_FIELDS_MAX; f++) {
        if (f->start < size && size < f->end) {
            return f->start;
        }
        first_release_bytes = MAX(first_release_bytes, f->end);
    }
    if (size == 0) {
        return first_release_bytes;
    }
    /* Past those fields, a size is some later release's `sizeof`. */
    return MAX(MIN(size, first_release_bytes), align_down(size, sizeof(size_t)));
}

tw_status struct_read(const struct_layout *layout, void *ours, size_t our_size, const void *theirs,
                      tw_error *error)
{
    memset(ours, 0, our_size);
    if (!theirs) {
        return TW_OK;
    }
    size_t given = *(const size_t *)theirs;
    size_t size = whole_bytes(layout, given);
    /* A size that leaves no field is a pointer's, from `sizeof` on the wrong thing. */
    if (size < MIN(given, our_size) || size <= sizeof(size_t)) {
        return fail(error, TW_INVALID,
                    "a %s has a struct_size of %zu, which cuts its fields off; set it to "
                    "sizeof(%s)",
                    layout->name, given, layout->name);
    }
    memcpy(ours, theirs, MIN(size, our_size));
    return TW_OK;
}

void struct_write(const struct_layout *layout, void *theirs, const void *ours, size_t our_size)
{
    size_t size = MIN(our_size, whole_bytes(layout, *(size_t *)theirs));
    if (size > sizeof(size_t)) {
        memcpy((size_t *)theirs + 1, (const size_t *)ours + 1, size - sizeof(size_t));
    }
}
