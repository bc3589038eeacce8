/* The file system that a path is on, and the devices under that. The rules are cuFile's. */
#include "base/text.h"
#include "measure/doctor/stages.h"

#include <dirent.h>
#include <stdlib.h>

#define LAYERS_MAX 8
#define MOVE_DATA "Keep the data on ext4 or XFS on an NVMe drive, or on storage with RDMA"
#define MOVE_TO_NVME "Keep the data on an NVMe drive that this system drives itself"

static const storage_driver nvme = {"NVMe", "nvme_v[12]_register_nvfs_dma_ops",
                                    "Install the NVMe driver of DOCA or MLNX_OFED, or use P2PDMA",
                                    false};
static const storage_driver fabric = {"NVMe-oF", "nvme_rdma_v1_register_nvfs_dma_ops",
                                      "Install the nvme-rdma driver of DOCA or MLNX_OFED", true};
static const storage_driver nfs = {"NFS", "rpcrdma_register_nvfs_dma_ops",
                                   "Install the rpcrdma driver of DOCA or MLNX_OFED", true};

#define UPDATE_CLIENT "Install a client of this file system that is built for GPUDirect Storage"
static const storage_driver clusters[] = {
    {"lustre", "lustre_v1_register_nvfs_dma_ops", UPDATE_CLIENT, true},
    {"beegfs", "beegfs_v1_register_nvfs_dma_ops", UPDATE_CLIENT, true},
    {"gpfs", "ibm_scale_v1_register_nvfs_dma_ops", UPDATE_CLIENT, true},
    {"scatefs", "scatefs_register_nvfs_dma_ops", UPDATE_CLIENT, true},
    {"panfs", "panfs_register_nvfs_dma_ops", UPDATE_CLIENT, true},
    {"wekafs", NULL, NULL, true},
};

typedef struct mount {
    char device[32]; /* like 259:0 */
    char options[1024];
} mount;

/* The kernel writes a space in a name as \040. */
static void unescape(slice text, char *out, size_t size)
{
    size_t used = 0;
    for (size_t i = 0; i < text.size && used + 1 < size; i++) {
        const char *c = text.data + i;
        bool escaped = *c == '\\' && i + 3 < text.size;
        out[used++] = (char)(escaped ? (c[1] - '0') << 6 | (c[2] - '0') << 3 | (c[3] - '0') : *c);
        i += escaped ? 3 : 0;
    }
    out[used] = '\0';
}

/* A later line hides an earlier one at the same place, or under it. */
static bool find_mount(diagnosis *x, mount *m)
{
    for (slice rest = diagnosis_read(x, "/proc/self/mountinfo"); rest.size > 0;) {
        slice line = text_cut(&rest, '\n');
        slice fields[5];
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            fields[i] = text_cut(&line, ' ');
        }
        char point[PATH_MAX];
        unescape(fields[4], point, sizeof point);
        bool is_root = strcmp(point, "/") == 0;
        size_t size = is_root ? 0 : strlen(point);
        if (strncmp(x->path, point, size) != 0 || (x->path[size] && x->path[size] != '/') ||
            (is_root && x->mount_point[0] && x->mount_point[1])) {
            continue;
        }
        while (line.size > 0 && !slice_is(text_cut(&line, ' '), "-")) {
        }
        memcpy(x->mount_point, point, sizeof point);
        unescape(fields[2], m->device, sizeof m->device);
        unescape(text_cut(&line, ' '), x->mount_type, sizeof x->mount_type);
        unescape(text_cut(&line, ' '), x->mount_source, sizeof x->mount_source);
        unescape(line, m->options, sizeof m->options);
    }
    return x->mount_point[0];
}

static bool has_option(const mount *m, const char *option)
{
    for (slice rest = slice_of(m->options); rest.size > 0;) {
        if (slice_is(text_cut(&rest, ','), option)) {
            return true;
        }
    }
    return false;
}

/* The last part of a path in sysfs that is a PCI address is the device's own. */
static void add_drive(diagnosis *x, const char *path)
{
    slice found = {0};
    for (slice rest = slice_of(path); rest.size > 0;) {
        slice part = text_cut(&rest, '/');
        if (part.size >= strlen("0000:00:00.0") && part.size < PCI_BUS_BYTES &&
            part.data[part.size - 2] == '.' && part.data[part.size - 5] == ':') {
            found = part;
        }
    }
    if (found.size > 0 && x->drive_count < DRIVES_MAX) {
        snprintf(x->drives[x->drive_count++], PCI_BUS_BYTES, "%.*s", SLICE_ARG(found));
    }
}

static void check_disk(diagnosis *x, const char *given, unsigned depth);

/* Checks each disk that a folder links to, and counts them. */
static int check_members(diagnosis *x, const char *path, const char *folder, unsigned depth)
{
    char list[2 * PATH_MAX];
    struct dirent **names = NULL;
    snprintf(list, sizeof list, "%s%s/%s", x->options->root, path, folder);
    int count = scandir(list, &names, NULL, versionsort);
    int checked = 0;
    for (int i = 0; i < count; i++) {
        char member[PATH_MAX];
        if (names[i]->d_name[0] != '.' && depth < LAYERS_MAX &&
            diagnosis_resolve(x, member, "%s/%s/%s", path, folder, names[i]->d_name)) {
            check_disk(x, member, depth + 1);
            checked++;
        }
        free(names[i]);
    }
    free((void *)names);
    return checked;
}

static void check_controller(diagnosis *x, const char *path, const char *name)
{
    slice transport = diagnosis_read(x, "%s/transport", path);
    slice model = diagnosis_read(x, "%s/model", path);
    if (slice_is(transport, "pcie")) {
        x->driver = &nvme;
        add_drive(x, path);
        /* Clouds present their network disks as NVMe. */
        bool remote = strstr(model.data, "Elastic Block Store") ||
                      strstr(model.data, "nvme_card-pd") ||
                      strstr(model.data, "MSFT NVMe Accelerator");
        diagnosis_add(x, "device", remote ? LEVEL_NOTE : LEVEL_OK,
                      remote ? "Use the instance's local drives" : NULL,
                      "%s is NVMe on PCIe%s: %.*s", name,
                      remote ? ", but a cloud's network disk" : "", SLICE_ARG(text_trim(model)));
    } else if (slice_is(transport, "rdma")) {
        x->driver = &fabric;
        x->allows_p2pdma = false;
        diagnosis_add(x, "device", LEVEL_OK, NULL, "%s is NVMe-oF over RDMA", name);
    } else if (transport.size == 0) {
        diagnosis_add(x, "device", LEVEL_UNKNOWN, "In a container, run this on the host",
                      "sysfs does not show how %s is attached", name);
    } else {
        diagnosis_add(x, "device", LEVEL_BLOCKS, "Connect it with `nvme connect -t rdma`",
                      "%s is NVMe-oF over %s, whose bytes the CPU carries", name, transport.data);
    }
}

static int is_controller(const struct dirent *entry)
{
    slice name = slice_of(entry->d_name);
    uint64_t number = 0;
    return text_skip(&name, "nvme") && text_number(name, &number);
}

/* Under native multipath a disk belongs to a subsystem, even if it is a local drive with one path.
 * Its folder `multipath` came with Linux 6.15. Before that, only the subsystem has links to the
 * controllers. Returns their number. */
static int check_subsystem(diagnosis *x, const char *path, const char *name)
{
    char list[2 * PATH_MAX];
    struct dirent **names = NULL;
    snprintf(list, sizeof list, "%s%s/..", x->options->root, path);
    int count =
        strstr(path, "/nvme-subsys") ? scandir(list, &names, is_controller, versionsort) : 0;
    int checked = 0;
    for (int i = 0; i < count; i++) {
        char controller[PATH_MAX];
        if (diagnosis_resolve(x, controller, "%s/../%s", path, names[i]->d_name)) {
            check_controller(x, controller, name);
            checked++;
        }
        free(names[i]);
    }
    free((void *)names);
    return checked;
}

static void check_nvme(diagnosis *x, const char *path, const char *name, unsigned depth)
{
    char controller[PATH_MAX];
    if (check_members(x, path, "multipath", depth) > 0 || check_subsystem(x, path, name) > 0) {
        x->allows_p2pdma = false;
    } else {
        check_controller(x, diagnosis_resolve(x, controller, "%s/device", path) ? controller : path,
                         name);
    }
}

static void check_disk(diagnosis *x, const char *given, unsigned depth)
{
    char path[PATH_MAX];
    diagnosis_resolve(x, path, "%s%s", given,
                      diagnosis_resolve(x, path, "%s/partition", given) ? "/.." : "");
    const char *name = basename(path);
    const char *raid = diagnosis_read(x, "%s/md/level", path).data;
    const char *mapper = diagnosis_read(x, "%s/dm/name", path).data;
    if (raid[0]) {
        bool striped = strcmp(raid, "raid0") == 0;
        x->allows_p2pdma = false;
        diagnosis_add(x, "device", striped ? LEVEL_OK : LEVEL_BLOCKS,
                      striped ? NULL : "Use RAID 0, or one drive", "%s is a %s array%s", name, raid,
                      striped ? "" : ", and cuFile takes only raid0");
        check_members(x, path, "slaves", depth);
    } else if (mapper[0]) {
        diagnosis_add(
            x, "device", LEVEL_BLOCKS, "Put the file system on the drive itself, or on RAID 0",
            "%s is the device mapper's (LVM or encryption), which cuFile does not take", mapper);
        check_members(x, path, "slaves", depth);
    } else if (slice_starts_with(slice_of(name), slice_of("nvme"))) {
        check_nvme(x, path, name, depth);
    } else {
        bool emulated = strstr(path, "/virtio") || strstr(path, "/vbd-") || strstr(path, "VMBUS");
        const char *kind = emulated                    ? "a hypervisor's virtual disk"
                           : strstr(path, "/virtual/") ? "a device that the kernel makes up"
                                                       : "a SATA, SAS or other disk";
        add_drive(x, path);
        diagnosis_add(x, "device", LEVEL_BLOCKS, MOVE_TO_NVME,
                      "%s is %s, which cannot write to a GPU's memory", name, kind);
    }
}

static void check_local(diagnosis *x, const mount *m)
{
    if (strcmp(x->mount_type, "ext4") == 0 && !has_option(m, "data=ordered")) {
        diagnosis_add(x, "mount_options", LEVEL_BLOCKS, "Mount it with `-o data=ordered`",
                      "cuFile takes ext4 only if the mount table says data=ordered, and it says %s",
                      m->options);
    }
    char path[PATH_MAX];
    if (diagnosis_resolve(x, path, "/sys/dev/block/%s", m->device)) {
        x->allows_p2pdma = true;
        check_disk(x, path, 0);
        x->allows_p2pdma &= x->driver == &nvme;
    } else {
        diagnosis_add(x, "device", LEVEL_UNKNOWN, "In a container, run this on the host",
                      "sysfs does not show the device %s", m->device);
    }
}

void doctor_check_storage(diagnosis *x)
{
    mount m = {0};
    if (!find_mount(x, &m)) {
        diagnosis_add(x, "file_system", LEVEL_UNKNOWN, NULL, "the mount table cannot be read");
        return;
    }
    const char *type = x->mount_type;
    bool local = strcmp(type, "ext4") == 0 || strcmp(type, "xfs") == 0;
    bool is_nfs = strcmp(type, "nfs") == 0 || strcmp(type, "nfs4") == 0;
    for (const storage_driver *c = clusters; c < clusters + COUNT_OF(clusters); c++) {
        x->driver = strcmp(type, c->name) == 0 ? c : x->driver;
    }
    if (!local && !is_nfs && !x->driver) {
        diagnosis_add(x, "file_system", LEVEL_BLOCKS,
                      strcmp(type, "overlay") == 0
                          ? "Give the container a volume from the host's drive"
                          : MOVE_DATA,
                      "%s is %s, for which cuFile has no direct path", x->mount_point, type);
        return;
    }
    diagnosis_add(x, "file_system", LEVEL_OK, NULL, "%s is %s on %s", x->mount_point, type,
                  x->mount_source);
    if (local) {
        check_local(x, &m);
    } else if (is_nfs && (has_option(&m, "proto=rdma") || has_option(&m, "proto=rdma6"))) {
        x->driver = &nfs;
        diagnosis_add(x, "mount_options", LEVEL_OK, NULL, "NFS runs over RDMA");
    } else if (is_nfs) {
        diagnosis_add(x, "mount_options", LEVEL_BLOCKS, "Mount it with `-o proto=rdma,port=20049`",
                      "NFS does not run over RDMA, so the CPU carries its bytes");
    }
}
