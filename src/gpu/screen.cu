/* Writes a pattern to memory, or counts the words that differ from a pattern or from other memory.
 */
typedef unsigned long long screen_word;

/* With no `mismatches` it writes. With a `reference` the pattern is not used. */
extern "C" __global__ void screen(screen_word *words, const screen_word *reference,
                                  screen_word count, screen_word seed, screen_word keep,
                                  screen_word flip, screen_word *mismatches)
{
    screen_word stride = (screen_word)gridDim.x * blockDim.x;
    screen_word wrong = 0;
#pragma unroll 4
    for (screen_word i = (screen_word)blockIdx.x * blockDim.x + threadIdx.x; i < count;
         i += stride) {
        screen_word mixed = (seed + i) * 0x9e3779b97f4a7c15ULL;
        screen_word expected = reference ? reference[i] : ((mixed ^ mixed >> 32) & keep) ^ flip;
        if (mismatches) {
            wrong += words[i] != expected;
        } else {
            words[i] = expected;
        }
    }
    if (wrong) {
        atomicAdd(mismatches, wrong);
    }
}
