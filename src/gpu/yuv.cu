/* A thread makes one pixel. See yuv.h. */
#include "yuv.h"

extern "C" __global__ void __launch_bounds__(YUV_BLOCK_SIDE *YUV_BLOCK_SIDE) yuv_to_rgb(yuv_job job)
{
    int column = blockIdx.x * YUV_BLOCK_SIDE + threadIdx.x;
    int line = blockIdx.y * YUV_BLOCK_SIDE + threadIdx.y;
    if (column < job.width && line < job.height) {
        yuv_convert(&job, (const unsigned char *)job.frame.luma,
                    (const unsigned char *)job.frame.chroma, (unsigned char *)job.target, column,
                    line);
    }
}
