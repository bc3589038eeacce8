/* What a key's spelling says about it. */
#pragma once

#include "source/dataset.h"

#define IMAGE_EXTENSIONS "jpg;jpeg;png;jpe;jfif;bmp;ppm;pgm;tif;tiff;webp"
#define AUDIO_EXTENSIONS "wav;wave;flac;mp3;opus;ogg;oga;m4a;aac;aif;aiff;au;caf;sph;w64;weba"
#define VIDEO_EXTENSIONS "mp4;m4v;mov;webm;mkv;avi"
#define MEDIA_EXTENSIONS IMAGE_EXTENSIONS ";gif;avif;jp2;" AUDIO_EXTENSIONS ";" VIDEO_EXTENSIONS
#define ARRAY_EXTENSIONS "npz;bin;pt;pth;safetensors;h5;hdf5"

/* An object's name is its key from the dataset's folder on. It points into `key`. */
tw_status name_of_object(const dataset *d, uint64_t object, char key[TW_KEY_BYTES], slice *name,
                         tw_error *error);

/* What systems and tools leave beside data: .DS_Store, __MACOSX/, Thumbs.db, a folder's marker.
 * Every hidden name counts. */
bool name_is_junk(slice name);

/* Junk that is known to be no data, which a hidden name may be. */
bool name_is_from_tool(slice name);

/* False for what lies beside media in an ordinary dataset, such as captions and a README. */
bool name_is_no_sidecar(slice name);

/* Before the first '/'; empty if there is none. */
slice name_folder(slice name);

/* After the last '/'. */
slice name_last_part(slice name);

/* After the last '/' and the last '.'; empty if there is none. */
slice name_extension(slice name);

/* Without a last ".gz", ".zst" or the like. */
slice name_without_compression(slice name);

/* Up to the first '.' after the last '/', as WebDataset has it. */
slice name_stem(slice name);

/* Whether text is one of some choices, like "jpg;png", in any letter case. */
bool name_is_among(slice text, slice choices);

typedef enum named_split {
    SPLIT_NONE,
    SPLIT_TRAINING,
    SPLIT_TESTING
} named_split;

/* By words such as "train" and "val". */
named_split name_split(slice name);
