/* A dataset in an S3 bucket. Each object is pinned to its listed ETag. */
#pragma once

#include "source/remote.h"

tw_status s3_dataset_open(dataset *d, const dataset_request *request, tw_error *error);
tw_status s3_dataset_reopen(dataset *d, const dataset_request *request, cursor *root,
                            tw_error *error);

/* For a dataset that `offers_rdma`. */
s3_client *s3_dataset_client(const dataset *d);
