/* libFuzzer's targets, one for each parser. run.py has their seeds, and runs them. */
#pragma once

#include "require.h"
#include "store/store.h"

typedef void fuzz_fn(slice input);

/* addresses.c */
fuzz_fn fuzz_address;

/* requests.c */
fuzz_fn fuzz_chunked, fuzz_signature, fuzz_range, fuzz_lifecycle, fuzz_batch;

/* browsers.c */
fuzz_fn fuzz_form, fuzz_settings;

/* stored.c */
fuzz_fn fuzz_segment, fuzz_log, fuzz_handover, fuzz_safetensors, fuzz_npy;

/* datasets.c */
fuzz_fn fuzz_jsonl, fuzz_csv, fuzz_tar, fuzz_zip, fuzz_megatron, fuzz_prepared, fuzz_tokens;

/* tables.c */
fuzz_fn fuzz_parquet, fuzz_manifest, fuzz_objects;

/* images.c */
fuzz_fn fuzz_image;

/* media.c */
fuzz_fn fuzz_bitstream, fuzz_flac;

/* measured.c */
fuzz_fn fuzz_events, fuzz_records, fuzz_table, fuzz_contract, fuzz_nccl, fuzz_nvbandwidth,
    fuzz_dcgm, fuzz_nvidia_smi, fuzz_gpu_burn, fuzz_superbench, fuzz_vllm, fuzz_prices,
    fuzz_mooncake;

/* A store in the working folder, with tw://data/a, tw://data/empty and tw://data/large. */
tw_store *fuzz_store(void);

/* Makes every CRC32C zero, so that damage gets past the checksums to the code behind them. */
extern bool fuzz_blinds_checksums;
