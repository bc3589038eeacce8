#include "feed/formats/headers.h"

#include "base/buffer.h"

#define LLMC_HEADER_WORDS 256
#define LLMC_GPT2_MAGIC 20240520
#define LLMC_LLAMA3_MAGIC 20240801
#define LLMC_SPARE_WORD 16

#define LITGPT_HEADER_BYTES 24
#define LITGPT_DTYPE_OFFSET 15

#define MEGATRON_MAGIC "MMIDIDX\0\0"

bool megatron_has_magic(slice start)
{
    return slice_starts_with(start, (slice)SLICE(MEGATRON_MAGIC));
}

/* A magic, a version, a dtype's code, the count of sequences, and that of documents. fairseq's
 * index is the same without documents, and has the last two codes. */
tw_status megatron_read_header(slice start, uint64_t size, megatron_header *h, tw_error *error)
{
    static const char *const by_code[] = {NULL,     "uint8",  "int8",    "int16",
                                          "int32",  "int64",  "float64", "float32",
                                          "uint16", "uint32", "uint64"};
    const uint64_t sequence_bytes = sizeof(int32_t) + sizeof(int64_t);
    cursor c = {start};
    uint64_t version = 0;
    uint8_t code = 0;
    cursor_bytes(&c, sizeof MEGATRON_MAGIC - 1);
    cursor_copy(&c, &version, sizeof version);
    cursor_copy(&c, &code, sizeof code);
    cursor_copy(&c, &h->sequences, sizeof h->sequences);
    if (c.failed || !megatron_has_magic(start) || version != 1 || code == 0 ||
        code >= COUNT_OF(by_code)) {
        return fail(error, TW_CORRUPT, "its .idx is not Megatron's index, version 1");
    }
    h->dtype = dtype_named(by_code[code]);
    h->bytes = start.size - c.rest.size;
    bool fits = h->sequences <= size / sequence_bytes;
    uint64_t documents = 0;
    if (fits && h->bytes + h->sequences * sequence_bytes != size) {
        cursor_copy(&c, &documents, sizeof documents);
        h->bytes += sizeof documents;
    }
    if (!fits || c.failed || documents > size ||
        h->bytes + h->sequences * sequence_bytes + documents * sizeof(int64_t) > size) {
        return fail(error, TW_CORRUPT, "its .idx is truncated");
    }
    return TW_OK;
}

tw_status megatron_check_dtype(const megatron_header *h, const dtype *given, tw_error *error)
{
    /* No vocabulary reaches 2^31, so wider tokens are the same with a sign and without. */
    bool only_sign = strchr("iu", given->kind) && strchr("iu", h->dtype->kind) &&
                     given->bytes == h->dtype->bytes && given->bytes >= sizeof(int32_t);
    if (given == h->dtype || only_sign) {
        return TW_OK;
    }
    return fail(error, TW_INVALID,
                "its .idx says that the tokens are %s, but the dtype is %s; use %s", h->dtype->name,
                given->name, h->dtype->name);
}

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
        {"Megatron's index", 0, SLICE(MEGATRON_MAGIC)},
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
