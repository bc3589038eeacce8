/* A thread for each token. The runs and the tokens are in GPU memory, and neighbouring threads
 * search the same runs, so the search comes out of the cache. */
#include "expand.h"

extern "C" __global__ void __launch_bounds__(EXPAND_BLOCK_THREADS) expand(expand_job job)
{
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < job.total) {
        const expand_run *runs = (const expand_run *)job.runs;
        expand_one(&job, runs[expand_find_run(runs, job.run_count, at)], at);
    }
}
