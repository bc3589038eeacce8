/* The public structs that start with their own size: options, and statistics.
 *
 * A size of 0 stands for the struct as the first release had it, which is as far as every caller's
 * struct is known to reach. Any other size must end between two fields. */
#pragma once

#include "base/base.h"
#include "base/error.h"

typedef struct struct_layout struct_layout;

extern const struct_layout store_options_layout, transfer_options_layout, tensors_options_layout,
    save_options_layout, images_options_layout, arrays_options_layout, loader_options_layout,
    transfer_stats_layout, loader_stats_layout, source_options_layout, format_layout,
    decoding_layout, tokens_options_layout, mix_source_layout, mix_stats_layout,
    prepare_options_layout, audio_options_layout, video_options_layout;

#define LAYOUT_OF(pointer)                                                                         \
    _Generic(*(pointer), tw_store_options                                                          \
             : &store_options_layout, tw_transfer_options                                          \
             : &transfer_options_layout, tw_tensors_options                                        \
             : &tensors_options_layout, tw_save_options                                            \
             : &save_options_layout, tw_images_options                                             \
             : &images_options_layout, tw_arrays_options                                           \
             : &arrays_options_layout, tw_loader_options                                           \
             : &loader_options_layout, tw_transfer_stats                                           \
             : &transfer_stats_layout, tw_loader_stats                                             \
             : &loader_stats_layout, tw_source_options                                             \
             : &source_options_layout, tw_format                                                   \
             : &format_layout, tw_decoding                                                         \
             : &decoding_layout, tw_tokens_options                                                 \
             : &tokens_options_layout, tw_mix_source                                               \
             : &mix_source_layout, tw_mix_stats                                                    \
             : &mix_stats_layout, tw_prepare_options                                               \
             : &prepare_options_layout, tw_audio_options                                           \
             : &audio_options_layout, tw_video_options                                             \
             : &video_options_layout)

/* Reads a caller's option struct, which may be NULL, shorter or longer than ours. */
#define options_read(ours, theirs, error)                                                          \
    struct_read(LAYOUT_OF(ours), ours, sizeof *(ours), theirs, error)

/* Fills the fields that a caller's statistics struct holds whole, and keeps its size field. */
#define stats_write(theirs, ours) struct_write(LAYOUT_OF(ours), theirs, ours, sizeof *(ours))

tw_status struct_read(const struct_layout *layout, void *ours, size_t our_size, const void *theirs,
                      tw_error *error);
void struct_write(const struct_layout *layout, void *theirs, const void *ours, size_t our_size);
