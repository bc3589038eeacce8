/* A dataset in an S3 bucket. Each object is a file of the dataset, pinned to its listed ETag. */
#pragma once

#include "s3/client/fetch.h"
#include "source/dataset.h"

tw_status s3_dataset_open(dataset *d, const dataset_request *request, tw_error *error);

/* What follows is for a dataset that `offers_rdma`. */

s3_client *s3_dataset_client(const dataset *d);

tw_status s3_dataset_session(const dataset *d, source_link *given, s3_session **session,
                             tw_error *error);

/* The result points into `text`. */
tw_status s3_dataset_describe(const dataset *d, uint64_t sample, char text[TW_KEY_BYTES],
                              s3_object *o, tw_error *error);
