#include "feed/formats/headers.h"

#include "base/buffer.h"

#define LLMC_HEADER_WORDS 256
#define LLMC_GPT2_MAGIC 20240520
#define LLMC_LLAMA3_MAGIC 20240801
#define LLMC_SPARE_WORD 16

#define LITGPT_HEADER_BYTES 24
#define LITGPT_DTYPE_OFFSET 15

/* 256 of int32: a magic number, a version, the count of tokens, and zeros. Forks of llm.c choose
 * magic numbers of their own, so the layout counts as well. */
static file_header read_llmc(slice start, uint64_t size)
{
    uint32_t words[LLMC_HEADER_WORDS];
    if (start.size < sizeof words) {
        return (file_header){0};
    }
    memcpy(words, start.data, sizeof words);
    uint64_t count = words[2];
    uint64_t rest = size - sizeof words;
    unsigned element_bytes = rest == 2 * count ? 2 : rest == 4 * count ? 4 : 0;
    bool fits = element_bytes > 0 && words[0] > UINT16_MAX && words[1] <= UINT8_MAX && count > 0;
    for (size_t i = LLMC_SPARE_WORD; i < LLMC_HEADER_WORDS; i++) {
        fits &= words[i] == 0;
    }
    bool known = words[0] == LLMC_GPT2_MAGIC || words[0] == LLMC_LLAMA3_MAGIC;
    return known || fits ? (file_header){"llm.c", false, sizeof words, element_bytes}
                         : (file_header){0};
}

/* The packed files of lit-llama, LitGPT and TinyLlama: a magic, a version, a dtype's code, and the
 * count of tokens. */
static file_header read_litgpt(slice start, uint64_t size)
{
    static const uint8_t bytes_by_code[] = {0, 1, 1, 2, 4, 8, 4, 8, 2};
    if (start.size < LITGPT_HEADER_BYTES || !slice_starts_with(start, slice_of("LITPKDS"))) {
        return (file_header){0};
    }
    uint8_t code = (uint8_t)start.data[LITGPT_DTYPE_OFFSET];
    return (file_header){"LitGPT", false, LITGPT_HEADER_BYTES,
                         code < COUNT_OF(bytes_by_code) ? bytes_by_code[code] : 0};
}

/* The size of a JSON object, and then the object. */
static file_header read_safetensors(slice start, uint64_t size)
{
    cursor c = {start, false};
    uint64_t json_bytes = 0;
    cursor_copy(&c, &json_bytes, sizeof json_bytes);
    bool fits = json_bytes < size && slice_starts_with(c.rest, slice_of("{\"")) &&
                memmem(c.rest.data, c.rest.size, "\":", 2);
    return (file_header){fits ? "safetensors" : NULL, fits};
}

static file_header read_magic(slice start, uint64_t size)
{
    static const struct {
        const char *format;
        size_t offset;
        slice magic;
    } magics[] = {
        {"Megatron's index", 0, SLICE("MMIDIDX\0\0")},
        {"fairseq's index", 0, SLICE("TNTIDX\0\0")},
        {"llm.c's evaluation set", 0, SLICE("\x8a\xd8\x34\x01\1\0\0\0")},
        {"zip, as .npz and .pt are", 0, SLICE("PK\3\4")},
        {"tar", 257, SLICE("ustar")},
        {"gzip", 0, SLICE("\x1f\x8b\x08\x00")},
        {"gzip", 0, SLICE("\x1f\x8b\x08\x08")},
        {"zstd", 0, SLICE("\x28\xb5\x2f\xfd")},
        {"Parquet", 0, SLICE("PAR1\x15")},
        {"Arrow", 0, SLICE("ARROW1")},
        {"HDF5", 0, SLICE("\x89HDF\r\n")},
        {"WAV", 8, SLICE("WAVEfmt ")},
        {"a Git LFS pointer", 0, SLICE("version https://git-lfs")},
    };
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        if (slice_starts_with(slice_from(start, MIN(magics[i].offset, start.size)),
                              magics[i].magic)) {
            return (file_header){magics[i].format, true};
        }
    }
    return (file_header){0};
}

file_header header_recognize(slice start, uint64_t size)
{
    static file_header (*const readers[])(slice, uint64_t) = {read_llmc, read_litgpt,
                                                              read_safetensors, read_magic};
    file_header found = {0};
    for (size_t i = 0; i < COUNT_OF(readers) && !found.format; i++) {
        found = readers[i](start, size);
    }
    return found;
}
