/* The kernel's side of the direct path, which is nvidia-fs or P2PDMA; cuFile's settings; limits. */
#include "base/io.h"
#include "base/text.h"
#include "measure/doctor/stages.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define LOCKED_ENOUGH_BYTES GIB
#define P2PDMA_KERNEL "6.2"
#define P2PDMA_DRIVER "565.47"

/* cuFile's JSON has comments, which jansson refuses. */
static void blank_comments(buffer *text)
{
    bool quoted = false;
    for (char *c = text->data; *c; c++) {
        if (quoted && *c == '\\' && c[1]) {
            c++;
        } else if (*c == '"') {
            quoted = !quoted;
        } else if (!quoted && c[0] == '/' && (c[1] == '/' || c[1] == '*')) {
            const char *end = c[1] == '/' ? strchrnul(c, '\n') : strstr(c + 2, "*/");
            end = !end ? c + strlen(c) : end + (*end == '*' ? 2 : 0);
            for (char *blank = c; blank < end; blank++) {
                *blank = *blank == '\n' ? '\n' : ' ';
            }
        }
    }
}

/* The environment overrules the file. */
static bool is_set(const json_t *settings, const char *property, const char *variable)
{
    const char *value = getenv(variable);
    return value ? strcasecmp(value, "true") == 0
                 : json_is_true(json_object_get(json_object_get(settings, "properties"), property));
}

static const char *denied(const diagnosis *x, const json_t *settings)
{
    const char *const lists[][2] = {
        {"mounts", x->mount_point}, {"filesystems", x->mount_type}, {"devices", x->mount_source}};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(json_object_get(settings, "denylist"), lists[i][0]);
        for (size_t j = 0; j < json_array_size(list); j++) {
            const char *name = json_string_value(json_array_get(list, j));
            if (name && strcmp(name, lists[i][1]) == 0) {
                return lists[i][1];
            }
        }
    }
    return NULL;
}

/* Returns whether P2PDMA is turned on. */
static bool check_settings(diagnosis *x)
{
    const char *path = getenv("CUFILE_ENV_PATH_JSON");
    buffer text = {0};
    if (path) {
        io_read_file(AT_FDCWD, path, &text);
    } else {
        path = "/etc/cufile.json";
        buffer_set(&text, diagnosis_read(x, "%s", path));
    }
    json_error_t problem = {0};
    json_t *settings = NULL;
    if (buffer_text(&text)[0]) {
        blank_comments(&text);
        settings = json_loads(text.data, 0, &problem);
    }
    if (is_set(settings, "force_compat_mode", "CUFILE_FORCE_COMPAT_MODE")) {
        diagnosis_add(x, "cufile_settings", LEVEL_BLOCKS,
                      "Turn off force_compat_mode in cufile.json, and CUFILE_FORCE_COMPAT_MODE",
                      "compatibility mode is forced");
    } else if (denied(x, settings)) {
        diagnosis_add(x, "cufile_settings", LEVEL_BLOCKS, "Take it off that list",
                      "%s is on the denylist in %s", denied(x, settings), path);
    } else if (settings) {
        diagnosis_add(x, "cufile_settings", LEVEL_OK, NULL, "%s allows a direct path", path);
    } else if (text.data && text.data[0]) {
        diagnosis_add(x, "cufile_settings", LEVEL_UNKNOWN, "Correct it", "%s, line %d: %s", path,
                      problem.line, problem.text);
    } else {
        diagnosis_add(x, "cufile_settings", LEVEL_OK, NULL, "there is no %s, so the defaults hold",
                      path);
    }
    bool p2pdma = is_set(settings, "use_pci_p2pdma", "CUFILE_USE_PCIP2PDMA");
    json_decref(settings);
    buffer_free(&text);
    return p2pdma;
}

/* Anyone may read the names in kallsyms. If it is empty all the same, nothing is known to lack. */
static bool lacks_symbol(slice symbols, const char *pattern)
{
    for (slice rest = symbols; rest.size > 0;) {
        slice line = text_cut(&rest, '\n');
        text_cut(&line, ' ');
        text_cut(&line, ' ');
        line = text_cut(&line, '\t');
        char name[64];
        if (line.size > 0 && line.data[0] == pattern[0] &&
            snprintf(name, sizeof name, "%.*s", SLICE_ARG(line)) > 0 &&
            fnmatch(pattern, name, 0) == 0) {
            return false;
        }
    }
    return symbols.size > 0;
}

/* What P2PDMA lacks here, or NULL. */
static const char *p2pdma_gap(diagnosis *x, slice symbols, bool turned_on)
{
    const char *kernel = diagnosis_read(x, "/proc/sys/kernel/osrelease").data;
    const char *banner = diagnosis_read(x, "/proc/driver/nvidia/version").data;
    /* The version follows two spaces. */
    const char *version = strstr(banner, "  ");
    const char *gap = NULL;
    if (!x->allows_p2pdma) {
        gap = "one NVMe drive on PCIe, without RAID or multipath";
    } else if (strverscmp(kernel, P2PDMA_KERNEL) < 0) {
        gap = "Linux " P2PDMA_KERNEL " or newer";
    } else if (lacks_symbol(symbols, "pci_p2pdma_add_resource")) {
        gap = "a kernel with CONFIG_PCI_P2PDMA";
    } else if (!strstr(banner, "Open Kernel") || !version ||
               strverscmp(version + 2, P2PDMA_DRIVER) < 0) {
        gap = "NVIDIA's open kernel driver, " P2PDMA_DRIVER " or newer";
    } else if (!turned_on) {
        gap = "\"use_pci_p2pdma\": true among the properties in cufile.json";
    }
    return gap;
}

static void check_module(diagnosis *x, slice symbols, bool needed)
{
    char path[PATH_MAX];
    const storage_driver *c = x->driver;
    level missing = needed ? LEVEL_BLOCKS : LEVEL_NOTE;
    if (!diagnosis_resolve(x, path, "/proc/driver/nvidia-fs")) {
        diagnosis_add(x, "nvidia_fs", missing,
                      needed ? "Install nvidia-gds on the host, and run `modprobe nvidia-fs`"
                             : NULL,
                      "the module is not loaded");
    } else if (c && c->hook && lacks_symbol(symbols, c->hook)) {
        diagnosis_add(x, "nvidia_fs", missing, needed ? c->fix : NULL,
                      "the module is loaded, but the %s driver has no hooks for it", c->name);
    } else if (!diagnosis_resolve(x, path, "/dev/nvidia-fs0")) {
        diagnosis_add(x, "nvidia_fs", missing,
                      needed ? "Give the container /dev/nvidia-fs* and /run/udev" : NULL,
                      "the module is loaded, but its devices are not here");
    } else {
        diagnosis_add(x, "nvidia_fs", LEVEL_OK, NULL, "the module is loaded");
    }
}

void doctor_check_locked_memory(diagnosis *x)
{
    const char *line = strstr(diagnosis_read(x, "/proc/self/limits").data, "Max locked memory");
    slice rest = text_trim(slice_of(line ? line + strlen("Max locked memory") : ""));
    slice limit = text_cut(&rest, ' ');
    uint64_t bytes = 0;
    if (slice_is(limit, "unlimited")) {
        diagnosis_add(x, "locked_memory", LEVEL_OK, NULL, "there is no limit");
    } else if (!text_number(limit, &bytes)) {
        diagnosis_add(x, "locked_memory", LEVEL_UNKNOWN, NULL, "the limit cannot be read");
    } else {
        bool low = bytes < LOCKED_ENOUGH_BYTES;
        bool matters = low && (x->driver ? x->driver->networked : !x->path[0]);
        diagnosis_add(x, "locked_memory",
                      matters ? LEVEL_SLOWS
                      : low   ? LEVEL_NOTE
                              : LEVEL_OK,
                      matters ? "Use `ulimit -l unlimited`, or Docker's `--ulimit memlock=-1`"
                              : NULL,
                      "the limit is %" PRIu64 " KiB%s", bytes / KIB,
                      low ? ", which binds RDMA, but not the memory that CUDA pins" : "");
    }
}

void doctor_check_software(diagnosis *x)
{
    slice symbols = diagnosis_read(x, "/proc/kallsyms");
    const char *gap = p2pdma_gap(x, symbols, check_settings(x));
    if (gap) {
        diagnosis_add(x, "p2pdma", LEVEL_NOTE, NULL, "this way around nvidia-fs needs %s", gap);
    } else {
        diagnosis_add(x, "p2pdma", LEVEL_OK, NULL,
                      "the drive, kernel, driver and settings allow it");
    }
    check_module(x, symbols, gap && !(x->driver && !x->driver->hook));
    doctor_check_locked_memory(x);
}
