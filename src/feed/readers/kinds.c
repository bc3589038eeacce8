#include "feed/readers/kinds.h"

extern const reader_ops files_reader, webdataset_reader, zip_reader, jsonl_reader, tokens_reader,
    megatron_reader, csv_reader;

const reader_ops *const readers[] = {&files_reader,  &webdataset_reader, &zip_reader, &jsonl_reader,
                                     &tokens_reader, &megatron_reader,   &csv_reader, NULL};
