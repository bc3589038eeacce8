/* The decoders' options: how a loader turns a sample's bytes into a tensor. */
#ifndef TENSORWELL_DECODERS_H
#define TENSORWELL_DECODERS_H

#include "source.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tw_interpolation {
    TW_INTERPOLATION_BILINEAR = 0,
    TW_INTERPOLATION_BICUBIC = 1,
} tw_interpolation;

typedef enum tw_fit {
    TW_FIT_CROP = 0,    /* a part of the image fills the output */
    TW_FIT_PAD = 1,     /* all of it, in its own shape, in the middle of a border */
    TW_FIT_STRETCH = 2, /* all of it, in the output's shape */
} tw_fit;

/* An image as it is stored. Later versions may add fields at the end. */
typedef struct tw_image {
    uint32_t width;
    uint32_t height;
    uint32_t orientation; /* EXIF's, or 0 */
    bool is_mask;
    void *pixels; /* packed rows of RGB bytes, or for a mask a uint32_t class each */
} tw_image;

/* Decodes JPEG, PNG and WebP samples to RGB images of one size. */
typedef struct tw_images_options {
    size_t struct_size;
    uint32_t height; /* default 224 */
    uint32_t width;  /* default: the height */
    uint32_t resize; /* without `train`, the shorter side before the crop; default 8/7 of it */
    bool train;      /* a random crop and flip, in place of the centre */
    bool no_flip;
    bool channels_last; /* in memory; the shape is [N, 3, H, W] all the same */
    bool skip_corrupt;  /* leaves such a sample out of its batch, in place of failing */
    double scale[2];    /* the bounds of a random crop's share of the area; default 0.08 and 1 */
    double ratio[2];    /* and of its width over its height; default 3/4 and 4/3 */
    double mean[3];     /* of values from 0 to 1. If all of `std` is zero, both are ImageNet's */
    double std[3];
    const char *dtype; /* "float32" (the default), "float16", "bfloat16", or unnormalised "uint8" */

    tw_interpolation interpolation;
    tw_fit fit;
    double fill[3];        /* the border's levels, from 0 to 255 */
    bool exif_orientation; /* turns each image upright first */
    bool no_draft;         /* never decodes a large JPEG at a half, a quarter or an eighth */

    /* Adds the columns "crop", with the left, top, width and height of what the output shows in the
     * image's pixels; "flip"; and "image_size", with the image's height and width. */
    bool geometry;

    /* The field has class numbers, which get the geometry of the images that are decoded before it.
     * It takes only `fill[0]` and `dtype`: "int64" (the default), "int32", "int16" or "uint8". */
    bool is_mask;

    uint32_t views; /* random crops of each image, as [N, views, 3, H, W] */

    /* Other views of the same image, as a column with their `name`. Their geometry is "NAME.crop"
     * and "NAME.flip". The first options of the chain say how files are decoded. */
    const struct tw_images_options *more_views;
    const char *name;

    /* Decodes other kinds of file, and those that the library refuses. If `image->pixels` is NULL,
     * it sets the sides and the orientation. Else it writes the pixels of an image with the given
     * sides. It gives TW_CORRUPT if the file is at fault. Many threads call it at once. */
    tw_status (*fallback)(void *context, const void *file, size_t size, tw_image *image,
                          tw_error *error);
    void *context;
} tw_images_options;

typedef enum tw_split {
    TW_SPLIT_AUTO = 0, /* as .npy headers say; raw objects if they hold 16 samples on average */
    TW_SPLIT_ALWAYS = 1,
    TW_SPLIT_NEVER = 2,
} tw_split;

/* Takes .npy files, or raw little-endian records, as arrays of one type and shape. */
typedef struct tw_arrays_options {
    size_t struct_size;
    const char *dtype;    /* NumPy's name, or "bfloat16"; default: that of the .npy files */
    const int64_t *shape; /* of one sample; default: that of the .npy files, or of their rows */
    uint32_t rank;
    tw_split split; /* whether each object is cut into many samples */
} tw_arrays_options;

/* Decodes sound to mono float32 samples. The batch's column "lengths" counts each one's samples
 * before the zeros that pad it. */
typedef struct tw_audio_options {
    size_t struct_size;
    uint32_t rate;             /* default 16,000 */
    double seconds;            /* to which each is cut or padded; default 30 */
    bool skip_corrupt;         /* as for images */
    const char *ffmpeg_folder; /* has FFmpeg's libraries, if they are not the system's */
} tw_audio_options;

/* Decodes a clip of each video to [frames, 3, H, W]. The batch's column "times" has the second at
 * which the video shows each frame. */
typedef struct tw_video_options {
    size_t struct_size;
    uint32_t frames; /* default 16 */
    uint32_t stride; /* default 1, for neighbouring frames */

    /* What happens to each frame. With `train` the clip is a random one, and else the middle. */
    const tw_images_options *images;
    const char *ffmpeg_folder;
} tw_video_options;

#define TW_FIELDS_MAX 16

/* A decoder for one field. */
typedef struct tw_decoding {
    size_t struct_size;
    const char *field;

    /* One of these. */
    const tw_images_options *images;
    const tw_arrays_options *arrays;
    const tw_audio_options *audio;
    const tw_video_options *video;
} tw_decoding;

#ifdef __cplusplus
}
#endif

#endif
