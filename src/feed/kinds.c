#include "feed/kinds.h"

extern const format_ops arrays_format, grouped_format, objects_format;
const format_ops *const formats[] = {&arrays_format, &grouped_format, &objects_format, NULL};

extern const decoder_ops images_decoder, arrays_decoder, field_arrays_decoder, audio_decoder,
    video_decoder, masks_decoder;
const decoder_ops *const decoders[] = {&images_decoder,
                                       &arrays_decoder,
                                       &field_arrays_decoder,
                                       &audio_decoder,
                                       &video_decoder,
                                       &masks_decoder,
                                       NULL};
