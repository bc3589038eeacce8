#include "feed/readers/kinds.h"

#include "feed/readers/arrow.h"

extern const arrow_reader parquet_placeholder, arrow_placeholder;
extern const reader_ops files_reader, webdataset_reader, zip_reader, jsonl_reader, tokens_reader,
    megatron_reader, csv_reader, prepared_reader;

const reader_ops *const readers[] = {&files_reader,
                                     &webdataset_reader,
                                     &zip_reader,
                                     &jsonl_reader,
                                     &tokens_reader,
                                     &megatron_reader,
                                     &csv_reader,
                                     &prepared_reader,
                                     &parquet_placeholder.ops,
                                     &arrow_placeholder.ops,
                                     NULL};
