/* The variable FUZZ_TARGET names the parser. */
#include "fuzz.h"

#include "base/crc32c.h"
#include "store/format/object.h"

static const struct {
    const char *name;
    fuzz_fn *run;
} targets[] = {
    {"address", fuzz_address},
    {"chunked", fuzz_chunked},
    {"signature", fuzz_signature},
    {"range", fuzz_range},
    {"batch", fuzz_batch},
    {"form", fuzz_form},
    {"settings", fuzz_settings},
    {"lifecycle", fuzz_lifecycle},
    {"segment", fuzz_segment},
    {"log", fuzz_log},
    {"handover", fuzz_handover},
    {"npy", fuzz_npy},
    {"safetensors", fuzz_safetensors},
    {"parquet", fuzz_parquet},
    {"manifest", fuzz_manifest},
    {"objects", fuzz_objects},
    {"jsonl", fuzz_jsonl},
    {"csv", fuzz_csv},
    {"tar", fuzz_tar},
    {"zip", fuzz_zip},
    {"megatron", fuzz_megatron},
    {"tokens", fuzz_tokens},
    {"prepared", fuzz_prepared},
    {"image", fuzz_image},
    {"bitstream", fuzz_bitstream},
    {"flac", fuzz_flac},
    {"events", fuzz_events},
    {"records", fuzz_records},
    {"table", fuzz_table},
    {"contract", fuzz_contract},
    {"nccl", fuzz_nccl},
    {"nvbandwidth", fuzz_nvbandwidth},
    {"dcgm", fuzz_dcgm},
    {"nvidia_smi", fuzz_nvidia_smi},
    {"gpu_burn", fuzz_gpu_burn},
    {"superbench", fuzz_superbench},
    {"vllm", fuzz_vllm},
    {"prices", fuzz_prices},
    {"mooncake", fuzz_mooncake},
};

bool fuzz_blinds_checksums;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names.
__typeof__(crc32c_feed) __real_crc32c_feed, __wrap_crc32c_feed;

uint32_t __wrap_crc32c_feed(uint32_t state, const void *data, size_t size)
{
    uint32_t real = __real_crc32c_feed(state, data, size);
    return fuzz_blinds_checksums ? CRC32C_START : real;
}
// NOLINTEND(bugprone-reserved-identifier)

tw_store *fuzz_store(void)
{
    static const char bytes[BLOCK_BYTES + 1] = "the bytes of an object";
    static tw_store *store;
    tw_writer *writer = NULL;
    if (!store) {
        tw_store_options options = {.struct_size = sizeof options, .create = true};
        REQUIRE(tw_store_open("store", &options, &store, NULL) == TW_OK);
        REQUIRE(tw_writer_open(store, &writer, NULL) == TW_OK);
        REQUIRE(tw_put(writer, "tw://data/a", bytes, 100, NULL) == TW_OK);
        REQUIRE(tw_commit(writer, NULL) == TW_OK);
        REQUIRE(tw_put(writer, "tw://data/empty", bytes, 0, NULL) == TW_OK);
        REQUIRE(tw_put(writer, "tw://data/large", bytes, sizeof bytes, NULL) == TW_OK);
        REQUIRE(tw_commit(writer, NULL) == TW_OK);
        tw_writer_close(writer);
    }
    return store;
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    static fuzz_fn *run;
    for (size_t i = 0; !run && i < COUNT_OF(targets); i++) {
        const char *name = getenv("FUZZ_TARGET");
        run = name && strcmp(name, targets[i].name) == 0 ? targets[i].run : NULL;
    }
    REQUIRE(run);
    run((slice){data, size});
    return 0;
}
