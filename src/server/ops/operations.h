/* The steps that the routes start. */
#pragma once

#include "server/http/request.h"

/* buckets.c */
step_fn list_buckets, create_bucket, head_bucket, get_location, get_versioning, delete_bucket;

/* list.c */
step_fn list_objects, list_versions;

/* get.c, attributes.c, batch.c */
step_fn get_object, get_attributes, read_batch;

/* put.c, copy.c, delete.c */
step_fn put_begin, put_object, copy_object, copy_part, delete_object, delete_objects;

/* multipart.c, complete.c, list_uploads.c */
step_fn create_upload, part_begin, put_part, abort_upload, complete_upload, list_parts,
    list_uploads;

/* tagging.c and acl.c, for objects and for buckets */
step_fn get_tagging, put_tagging, delete_tagging, get_acl, put_acl;

/* rdma.c. A batch ends with the second, once it has its stream. */
step_fn connect_rdma, send_by_rdma, receive_by_rdma;

/* metrics.c */
step_fn get_health, get_metrics;
