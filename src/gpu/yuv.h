/* From a video decoder's 4:2:0 frame to upright RGB. The kernel and the tests share this. It
 * includes nothing, as NVRTC has no C library.
 *
 * The arithmetic is that of FFmpeg's converter on x86, with its roundings, so that a clip does not
 * depend on its decoder. That is up to three levels from the exact colour. With 8 bits, four pixels
 * share one chroma sample, and each term is rounded down. With more bits, chroma is interpolated
 * between rows by a cubic filter, and moves the luma by whole levels. */
#pragma once

#ifdef __CUDACC__
#define YUV_SHARED static __device__
#else
#define YUV_SHARED static inline
#endif

#define YUV_BLOCK_SIDE 16

/* Rows of luma, and half as many rows of U and V in turn. */
typedef struct yuv_frame {
    unsigned long long luma;
    unsigned long long chroma;
    unsigned long long pitch;
    int width; /* both are even */
    int height;
    int is_deep; /* a sample is the high bits of 16, and else a byte */
} yuv_frame;

/* The factors are in units of 1/65536, for chroma of the limited range. */
typedef struct yuv_colours {
    int red_v;
    int blue_u;
    int green_u; /* these two are subtracted */
    int green_v;
    int is_full_range;
} yuv_colours;

typedef struct yuv_job {
    yuv_frame frame;
    yuv_colours colours;
    int quarter_turns; /* clockwise */

    /* The part of the upright image that is written, with packed rows. */
    int left;
    int top;
    int width;
    int height;
    unsigned long long target;
} yuv_job;

YUV_SHARED int yuv_clamp(int value, int most)
{
    return value < 0 ? 0 : value > most ? most : value;
}

/* One term of an 8-bit frame's colour. Its factor keeps 13 bits. */
YUV_SHARED int yuv_term(int level, int factor)
{
    return level * ((factor + 4) >> 3) >> 13;
}

/* The same for a deep frame, in levels of luma. */
YUV_SHARED int yuv_steps(int level, int factor, int gain)
{
    int ratio = (int)(((long long)factor * 65536 + 32768) / gain);
    return (level * ratio >> 16) - (ratio >> 9);
}

/* Of a deep frame, as a byte. `at` counts the samples of a row. */
YUV_SHARED int yuv_deep_chroma(const yuv_frame *f, const unsigned char *chroma, int at, int y)
{
    /* In 4096ths, from the farthest row on. FFmpeg's filter lacks that one in two rows. */
    const int usual[4] = {-115, 985, 3572, -346};
    const int at_top[4] = {0, 959, 3473, -336};
    int sum = 0;
    for (int i = 0; i < 4; i++) {
        int row = yuv_clamp(y % 2 == 0 ? y / 2 - 2 + i : y / 2 + 2 - i, f->height / 2 - 1);
        const void *values = chroma + (unsigned)row * f->pitch;
        sum += (y == 0 || y == 2 ? at_top[i] : usual[i]) * ((const unsigned short *)values)[at];
    }
    return yuv_clamp((sum + (1 << 19)) >> 20, 255);
}

/* Writes the pixel at a column and a line of the job's part. The pointers are its three addresses.
 */
YUV_SHARED void yuv_convert(const yuv_job *job, const unsigned char *luma,
                            const unsigned char *chroma, unsigned char *target, int column,
                            int line)
{
    const yuv_frame *f = &job->frame;
    int turns = job->quarter_turns;
    int x = turns % 2 == 0 ? job->left + column : job->top + line;
    int y = turns % 2 == 0 ? job->top + line : job->left + column;
    x = turns >= 2 ? f->width - 1 - x : x;
    y = turns == 1 || turns == 2 ? f->height - 1 - y : y;

    const yuv_colours *c = &job->colours;
    int gain = c->is_full_range ? 65536 : 65536 * 255 / 219;
    int spread = c->is_full_range ? 224 : 255;
    int red_v = c->red_v * spread / 255;
    int blue_u = c->blue_u * spread / 255;
    int green_u = -c->green_u * spread / 255;
    int green_v = -c->green_v * spread / 255;
    const void *row = luma + (unsigned)y * f->pitch;
    int rgb[3];
    if (f->is_deep) {
        int level = (((const unsigned short *)row)[x] + 128) >> 8;
        int u = yuv_deep_chroma(f, chroma, x & ~1, y);
        int v = yuv_deep_chroma(f, chroma, x | 1, y);
        int black = c->is_full_range ? 0 : 326 * gain - 400 * 65536;
        rgb[0] = yuv_steps(v, red_v, gain);
        rgb[1] = yuv_steps(u, green_u, gain) + yuv_steps(v, green_v, gain);
        rgb[2] = yuv_steps(u, blue_u, gain);
        for (int i = 0; i < 3; i++) {
            rgb[i] = ((level + rgb[i]) * gain + black + 32768) >> 16;
        }
    } else {
        const unsigned char *pair = chroma + (unsigned)(y / 2) * f->pitch + (x & ~1);
        int grey = yuv_term(((const unsigned char *)row)[x] - (c->is_full_range ? 0 : 16), gain);
        rgb[0] = grey + yuv_term(pair[1] - 128, red_v);
        rgb[1] = grey + yuv_term(pair[0] - 128, green_u) + yuv_term(pair[1] - 128, green_v);
        rgb[2] = grey + yuv_term(pair[0] - 128, blue_u);
    }
    for (int i = 0; i < 3; i++) {
        target[3 * (line * job->width + column) + i] = (unsigned char)yuv_clamp(rgb[i], 255);
    }
}
