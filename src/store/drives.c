#include "store/drives.h"

#include "base/io.h"
#include "base/text.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LINK_PREFIX "../" DRIVES_NAME "/"
/* Left free on a drive, or on a small one an eighth of it. */
#define SPARE_BYTES (128 * MIB)
#define SPARE_DIVISOR 8

/* ---- Names ---- */

const char *drive_path(const drive *d, const char *name, char path[DRIVE_PATH_BYTES])
{
    bool home = drive_is_home(d);
    snprintf(path, DRIVE_PATH_BYTES, "%s%s/%.40s", home ? SEGMENTS_NAME : DRIVES_NAME "/",
             home ? "" : d->id, name ? name : ".");
    return path;
}

const char *drive_segment_path(const drive *d, uint32_t segment, char path[DRIVE_PATH_BYTES])
{
    char own[SEGMENT_PATH_BYTES];
    segment_path(segment, own);
    return drive_path(d, own + sizeof SEGMENTS_NAME, path);
}

const char *drive_leaving_path(const drive *d, char path[DRIVE_PATH_BYTES])
{
    snprintf(path, DRIVE_PATH_BYTES, DRIVES_NAME "/%s.leaving", d->id);
    return path;
}

int drive_owner_path(int folder_fd, const drive *d, char path[DRIVE_PATH_BYTES])
{
    struct stat folder = {0};
    char name[32];
    int code = io_stat(folder_fd, &folder);
    snprintf(name, sizeof name, "owner-%ju", (uintmax_t)folder.st_ino);
    drive_path(d, name, path);
    return code;
}

const char *drive_folder(int folder_fd, const drive *d, char folder[PATH_MAX])
{
    char link[DRIVE_PATH_BYTES];
    snprintf(link, sizeof link, DRIVES_NAME "/%s", d->id);
    ssize_t size = readlinkat(folder_fd, link, folder, PATH_MAX - 1);
    folder[MAX(size, 0)] = '\0';
    char *slash = strrchr(folder, '/');
    if (slash) {
        slash[slash == folder] = '\0';
    }
    return folder;
}

static bool take_id(slice text, drive *d)
{
    if (!hex_decode(text, &(uint32_t){0}, DRIVE_ID_DIGITS / 2)) {
        return false;
    }
    *d = (drive){0};
    memcpy(d->id, text.data, DRIVE_ID_DIGITS);
    return true;
}

/* ---- Looking ---- */

static void examine(int folder_fd, drive *d)
{
    char path[DRIVE_PATH_BYTES];
    int fd = -1;
    int code = io_open(folder_fd, drive_path(d, NULL, path), O_RDONLY | O_DIRECTORY, &fd);
    code = code ? code : io_space(fd, &d->free_bytes, &d->total_bytes);
    io_close(&fd);
    /* What is wrong with the store's own folder shows where it is used. */
    if (code != 0 && !drive_is_home(d)) {
        d->state = DRIVE_MISSING;
    } else if (!drive_is_home(d) && (drive_owner_path(folder_fd, d, path) != 0 ||
                                     faccessat(folder_fd, path, F_OK, 0) != 0)) {
        d->state = DRIVE_FOREIGN;
    } else if (faccessat(folder_fd, drive_leaving_path(d, path), F_OK, 0) == 0) {
        d->state = DRIVE_LEAVING;
    }
}

int drives_list(int folder_fd, buffer *found)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder_fd, DRIVES_NAME, &entries, NULL, alphasort);
    int code = count < 0 && errno != ENOENT ? errno : 0;
    drive d = {DRIVE_HOME};
    examine(folder_fd, &d);
    buffer_append(found, &d, sizeof d);
    for (int i = 0; i < count; i++) {
        if (take_id(slice_of(entries[i]->d_name), &d)) {
            examine(folder_fd, &d);
            buffer_append(found, &d, sizeof d);
        }
        free(entries[i]);
    }
    free(entries);
    return found->failed ? ENOMEM : code;
}

uint64_t drives_stamp(int folder_fd)
{
    struct stat info;
    return fstatat(folder_fd, DRIVES_NAME, &info, 0) == 0 ? io_stamp(&info) | 1 : 0;
}

drive drive_of_segment(int folder_fd, uint32_t segment)
{
    char path[SEGMENT_PATH_BYTES];
    char target[DRIVE_PATH_BYTES];
    segment_path(segment, path);
    ssize_t size = readlinkat(folder_fd, path, target, sizeof target);
    slice rest = {target, (size_t)MAX(size, 0)};
    drive d = {DRIVE_HOME};
    if (text_skip(&rest, LINK_PREFIX) && take_id(text_cut(&rest, '/'), &d)) {
        examine(folder_fd, &d);
    }
    return d;
}

int drives_list_segments(int folder_fd, const char *path, buffer *ids)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder_fd, path, &entries, NULL, NULL);
    int code = count < 0 ? errno : 0;
    for (int i = 0; i < count; i++) {
        uint32_t id = segment_id_of_name(entries[i]->d_name);
        if (id != 0) {
            buffer_append(ids, &id, sizeof id);
        }
        free(entries[i]);
    }
    free(entries);
    segment_ids_sort(ids);
    return ids->failed ? ENOMEM : code;
}

/* ---- Choosing ---- */

uint64_t drive_room(const drive *d)
{
    uint64_t spare = MIN(SPARE_BYTES, d->total_bytes / SPARE_DIVISOR);
    return d->free_bytes - MIN(d->free_bytes, spare);
}

static const drive *find_roomiest(const buffer *all)
{
    const drive *best = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(*all, drive); i++) {
        const drive *d = &BUFFER_ITEMS(*all, drive)[i];
        if (d->state == DRIVE_ACTIVE && (!best || drive_room(d) > drive_room(best))) {
            best = d;
        }
    }
    return best;
}

/* A point in [0, 1): the number's bits in reverse, so that each two, four or eight neighbours are
 * spread evenly. Each bit is flipped by a hash of those above it. Otherwise a program that writes a
 * large file and a small one in turn would put all the large ones on one drive. */
static double spread(uint32_t number)
{
    double point = 0;
    for (int bit = 31; bit >= 0; bit--) {
        uint64_t flip = mix64(((uint64_t)number >> (bit + 1)) * 32 + (uint64_t)bit);
        point = (point + (double)((number >> bit ^ flip) & 1)) / 2;
    }
    return point;
}

static double weight_of(const drive *d, uint64_t bytes)
{
    return d->state == DRIVE_ACTIVE && drive_room(d) >= bytes ? (double)drive_room(d) : 0;
}

const drive *drives_choose(const buffer *all, uint32_t number, uint64_t bytes)
{
    const drive *first = BUFFER_ITEMS(*all, drive);
    const drive *end = first + BUFFER_COUNT(*all, drive);
    double left = 0;
    for (const drive *d = first; d < end; d++) {
        left += weight_of(d, bytes);
    }
    left *= spread(number);
    for (const drive *d = first; d < end; d++) {
        left -= weight_of(d, bytes);
        if (left < 0) {
            return d;
        }
    }
    return find_roomiest(all);
}

uint64_t drives_room(int folder_fd)
{
    buffer all = {0};
    uint64_t room = 0;
    drives_list(folder_fd, &all);
    for (size_t i = 0; i < BUFFER_COUNT(all, drive); i++) {
        room += (uint64_t)weight_of(&BUFFER_ITEMS(all, drive)[i], 0);
    }
    buffer_free(&all);
    return room;
}

/* ---- Links ---- */

int drive_link_segment(int folder_fd, const drive *d, uint32_t segment, const char *path)
{
    char file[DRIVE_PATH_BYTES];
    char target[DRIVE_PATH_BYTES + 3];
    snprintf(target, sizeof target, "../%s", drive_segment_path(d, segment, file));
    return symlinkat(target, folder_fd, path) == 0 ? 0 : errno;
}

int drives_unlink_segment(int folder_fd, uint32_t segment)
{
    char path[DRIVE_PATH_BYTES];
    drive d = drive_of_segment(folder_fd, segment);
    if (d.state == DRIVE_MISSING || d.state == DRIVE_FOREIGN) {
        return ENODEV;
    }
    if (!drive_is_home(&d)) {
        int code = io_unlink(folder_fd, drive_segment_path(&d, segment, path));
        code =
            code && code != ENOENT ? code : io_sync_folder(folder_fd, drive_path(&d, NULL, path));
        if (code != 0) {
            return code;
        }
    }
    segment_path(segment, path);
    return io_unlink(folder_fd, path);
}
