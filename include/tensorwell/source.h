/* Scanned datasets: the rows of Parquet, JSON Lines, tar shards and others. */
#ifndef TENSORWELL_SOURCE_H
#define TENSORWELL_SOURCE_H

#include "tensors.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TW_RANK_MAX 8

typedef enum tw_kind {
    TW_KIND_BYTES = 0,
    TW_KIND_TEXT = 1,   /* UTF-8 */
    TW_KIND_NUMBER = 2, /* one, or an array of the same shape in every sample */
    TW_KIND_LIST = 3,   /* any count of numbers */
    TW_KIND_JSON = 4,   /* any other nested value, as text */
} tw_kind;

/* A format of the program's own gives its rows through Arrow's C data interface. */
struct ArrowSchema;
struct ArrowArrayStream;

/* One file of a dataset. It is valid during `index`, or until the stream is released. */
typedef struct tw_file tw_file;

TW_API const char *tw_file_name(const tw_file *file);
TW_API uint64_t tw_file_size(const tw_file *file);

/* Within a process, only one version of one file has this number, so it may key a cache. */
TW_API uint64_t tw_file_version(const tw_file *file);

/* Reads into host memory. Call it only on the thread that has called the format or its stream. */
TW_API tw_status tw_file_read(tw_file *file, const tw_range *ranges, size_t count, tw_error *error);

/* A run of a file's rows at which reading can begin. */
typedef struct tw_row_group {
    uint64_t rows;
    uint64_t offset; /* these three are the format's own, and the manifest keeps them */
    uint64_t size;
    uint64_t note;
} tw_row_group;

typedef struct tw_index tw_index;

/* The fields are the schema's children: numbers, booleans, times, strings, binary, lists of numbers
 * and dictionaries of strings. `bytes` has about what each takes in memory, in all of the file. */
TW_API tw_status tw_index_set_schema(tw_index *index, const struct ArrowSchema *schema,
                                     const uint64_t *bytes, tw_error *error);
TW_API tw_status tw_index_add_group(tw_index *index, const tw_row_group *group, tw_error *error);

/* Valid until the stream is released. Later versions may add fields at the end. */
typedef struct tw_group_read {
    tw_file *file;
    tw_row_group group;
    uint64_t first;            /* the stream starts at this row of the group */
    const char *const *fields; /* it gives those of these that the file has; NULL ends the list */
    uint64_t bytes_max;        /* the most memory that reading may take */
} tw_group_read;

/* Many threads call these at once. It must last as long as its sources and their loaders. */
typedef struct tw_format {
    size_t struct_size;
    const char *name;
    const char *endings; /* of its files, like "parquet;pq" */
    uint32_t version;    /* raise it when `index` changes, so that manifests are built again */
    tw_status (*index)(void *context, tw_file *file, tw_index *index, tw_error *error);

    /* The stream's batches should have about a MiB each. */
    tw_status (*read)(void *context, const tw_group_read *read, struct ArrowArrayStream *stream,
                      tw_error *error);
    void *context;

    /* Optional: about the most memory that the stream for this read will hold, which a loader then
     * keeps within its budget. The default is 4 MiB. */
    tw_status (*measure)(void *context, const tw_group_read *read, uint64_t *bytes,
                         tw_error *error);
} tw_format;

typedef struct tw_source_options {
    size_t struct_size;
    const char *store;  /* as for tw_store_open */
    const char *format; /* its name; default: by the files' names */
    const char *glob;   /* as for a loader */
    const char *dtype;  /* of token files that do not say */
    bool skip_corrupt;  /* leaves bad rows and files out, and counts them, in place of failing */

    /* The address of a saved manifest, which spares listing and indexing. If there is none, or it
     * is out of date, the new one is saved there. */
    const char *manifest;

    const tw_format *const *formats; /* the program's own; the list ends with NULL */
    const char *cache_dir;           /* as for a loader */
    uint64_t cache_bytes;

    /* tw_source_open calls these now and then, on its own thread. */
    bool (*interrupted)(void *context);
    void (*progress)(void *context, uint64_t files_indexed, uint64_t files);
    void *context;
} tw_source_options;

/* The samples inside the files under an address, or a choice of them. It never changes, threads may
 * share it, and it goes on working in the child of a fork. */
typedef struct tw_source tw_source;

TW_API tw_status tw_source_open(const char *url, const tw_source_options *options,
                                tw_source **source, tw_error *error);

/* Its loaders, its readers and the sources made from it stay valid. */
TW_API void tw_source_close(tw_source *source);

/* Later versions may add fields at the end of these two. */
typedef struct tw_source_view {
    uint64_t samples;
    uint32_t fields;
    uint64_t files;
    const char *format;
    const char *warning; /* what was left out, or NULL */
    uint64_t digest;     /* differs between sources whose samples differ */
} tw_source_view;

typedef struct tw_source_field {
    const char *name;
    tw_kind kind;
    const char *type;  /* in words, such as "text" or "list of int32" */
    const char *dtype; /* of numbers; else NULL */
    uint32_t rank;
    const int64_t *shape; /* of one value, or of one element of a list */
    const char *origin;   /* the file's own name for a type that `kind` does not tell, or NULL */
} tw_source_field;

TW_API const tw_source_view *tw_source_get(const tw_source *source);

/* NULL past the last. */
TW_API const tw_source_field *tw_source_get_field(const tw_source *source, uint32_t field);

/* Divides the samples at random into `count` sources, whose sizes follow the shares. */
TW_API tw_status tw_source_split(tw_source *source, const double *shares, size_t count,
                                 uint64_t seed, tw_source **parts, tw_error *error);

/* Sample i of the result is `samples[i]` of the source. */
TW_API tw_status tw_source_select(tw_source *source, const uint64_t *samples, size_t count,
                                  tw_source **result, tw_error *error);

/* Each epoch of the result draws as many samples as there are, in proportion to their weights. */
TW_API tw_status tw_source_weight(tw_source *source, const double *weights, size_t count,
                                  tw_source **result, tw_error *error);

/* Adds the fields of a table's rows to the samples. The table's field `on` holds each sample's
 * field of that name or, if there is none, its key. Of the options it takes `interrupted`. */
TW_API tw_status tw_source_join(tw_source *source, tw_source *table, const char *on,
                                const tw_source_options *options, tw_source **result,
                                tw_error *error);

/* Reads a source's samples in any order. It keeps the row groups that it has decoded last. */
typedef struct tw_reader tw_reader;

typedef struct tw_value {
    const void *data; /* NULL for a null */
    size_t size;      /* in bytes */

    /* Numbers of which some are null count as a null. This then has the numbers, and after them a
     * byte for each, which is 0 if it is null. */
    const void *partial;
    size_t partial_size;
} tw_value;

/* `fields` ends with NULL, and NULL is all. Of the options it takes `interrupted`, for reads. */
TW_API tw_status tw_reader_open(tw_source *source, const char *const *fields,
                                const tw_source_options *options, tw_reader **reader,
                                tw_error *error);

/* Gives each field of the first sample, then of the second, and so on, until the next call. */
TW_API tw_status tw_reader_read(tw_reader *reader, const uint64_t *samples, size_t count,
                                const tw_value **values, tw_error *error);
TW_API void tw_reader_close(tw_reader *reader);

#ifdef __cplusplus
}
#endif

#endif
