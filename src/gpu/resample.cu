/* A thread makes one output pixel of one image. See resample.h. */
#include "resample.h"

static __device__ float luma(const float *rgb)
{
    return 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2];
}

static __device__ int within(const resample_axis &axis, int at)
{
    return min(max(at, -axis.before), axis.size + axis.after - 1);
}

/* Walks an axis, with the weights of each source pixel for luma and for chroma. */
struct tap_walk {
    resample_taps taps;
    int blur;
    int at;
    float before;
    float plain;
    float after;

    __device__ tap_walk(const resample_taps &given, int blurred)
        : taps(given), blur(blurred), at(given.first - blurred), before(0),
          plain(resample_weight(&given, at)), after(resample_weight(&given, at + 1))
    {
    }

    __device__ bool goes_on() const
    {
        return at < taps.end + blur;
    }

    __device__ float wide() const
    {
        return blur ? 0.25F * (before + after) + 0.5F * plain : plain;
    }

    __device__ void step()
    {
        before = plain;
        plain = after;
        after = resample_weight(&taps, ++at + 1);
    }
};

static __device__ void store(const resample_format &format, unsigned long long target, int index,
                             float value)
{
    unsigned short bits = 0;
    if (format.type == RESAMPLE_UINT8) {
        ((unsigned char *)target)[index] = (unsigned char)(value + 0.5F);
    } else if (format.type == RESAMPLE_FLOAT32) {
        ((float *)target)[index] = value;
    } else {
        if (format.type == RESAMPLE_FLOAT16) {
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        } else {
            asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        }
        ((unsigned short *)target)[index] = bits;
    }
}

extern "C" __global__ void __launch_bounds__(RESAMPLE_BLOCK_THREADS)
    resample(const resample_job *jobs, resample_format format)
{
    int pixels = format.width * format.height;
    int pixel = blockIdx.x * RESAMPLE_BLOCK_THREADS + threadIdx.x;
    if (pixel >= pixels) {
        return;
    }
    const resample_job job = jobs[blockIdx.y];
    int column = job.flip ? format.width - 1 - pixel % format.width : pixel % format.width;
    int line = pixel / format.width;
    if (resample_is_padding(&job.x, column) || resample_is_padding(&job.y, line)) {
        for (int c = 0; c < 3; c++) {
            store(format, job.target, format.channels_last ? 3 * pixel + c : c * pixels + pixel,
                  format.fill[c] * format.gain[c] + format.bias[c]);
        }
        return;
    }
    resample_taps across = resample_find_taps(&job.x, column, format.is_cubic);
    resample_taps down = resample_find_taps(&job.y, line, format.is_cubic);

    float rgb[3] = {0, 0, 0};
    float sharp_luma = 0;
    float total = 0;
    for (tap_walk y(down, job.y.blur_chroma); y.goes_on(); y.step()) {
        const unsigned char *row =
            (const unsigned char *)job.source + within(job.y, y.at) * (long long)job.pitch;
        float wide_y = y.wide();
        for (tap_walk x(across, job.x.blur_chroma); x.goes_on(); x.step()) {
            const unsigned char *from = row + 3 * within(job.x, x.at);
            const float value[3] = {(float)__ldg(from), (float)__ldg(from + 1),
                                    (float)__ldg(from + 2)};
            float wide = x.wide() * wide_y;
            for (int c = 0; c < 3; c++) {
                rgb[c] += wide * value[c];
            }
            sharp_luma += x.plain * y.plain * luma(value);
            total += wide;
        }
    }
    float sharpening = job.x.blur_chroma ? sharp_luma - luma(rgb) : 0;
    for (int c = 0; c < 3; c++) {
        float level = fminf(fmaxf((rgb[c] + sharpening) / total, 0), 255);
        store(format, job.target, format.channels_last ? 3 * pixel + c : c * pixels + pixel,
              level * format.gain[c] + format.bias[c]);
    }
}
