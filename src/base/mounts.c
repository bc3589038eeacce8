#include "base/mounts.h"

#include <mntent.h>
#include <stdio.h>

/* Prefixes, after any "fuse.". Not 9p or virtiofs: sandboxes serve local disks through them. */
static const char *const network_types[] = {
    "nfs",    "cifs", "smb",   "lustre",   "gpfs",    "ceph",    "beegfs",        "wekafs",
    "afs",    "gfs2", "ocfs2", "gluster",  "panfs",   "sshfs",   "s3fs",          "gcsfuse",
    "rclone", "daos", "davfs", "blobfuse", "juicefs", "geesefs", "mountpoint-s3",
};

static bool is_under(const char *path, const char *folder)
{
    size_t size = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, size) == 0 && (path[size] == '/' || path[size] == '\0');
}

bool mount_is_listed(const char *table, const char *folder)
{
    FILE *file = setmntent(table, "re");
    if (!file) {
        return false;
    }
    struct mntent mount;
    char line[16384];
    bool listed = false;
    while (!listed && getmntent_r(file, &mount, line, sizeof line)) {
        listed = is_under(mount.mnt_dir, folder) && strlen(mount.mnt_dir) <= strlen(folder) + 1;
    }
    endmntent(file);
    return listed;
}

bool mount_is_network(const char *table, const char *path, char *type, size_t type_size)
{
    type[0] = '\0';
    FILE *file = setmntent(table, "re");
    if (!file) {
        return false;
    }
    struct mntent mount;
    char line[16384];
    size_t longest = 0;
    while (getmntent_r(file, &mount, line, sizeof line)) {
        if (is_under(path, mount.mnt_dir) && strlen(mount.mnt_dir) >= longest) {
            longest = strlen(mount.mnt_dir);
            snprintf(type, type_size, "%s", mount.mnt_type);
        }
    }
    endmntent(file);

    slice name = slice_of(strncmp(type, "fuse.", 5) == 0 ? type + 5 : type);
    for (size_t i = 0; i < COUNT_OF(network_types); i++) {
        if (slice_starts_with(name, slice_of(network_types[i]))) {
            return true;
        }
    }
    return false;
}
