/* The way over PCIe from each GPU to the drives and the nearest NIC, and what stands in it. */
#include "measure/doctor/stages.h"

#include <hwloc.h>
#include <stdlib.h>

#define CLASS_NETWORK 0x02

/* From the PCI Express specification. */
#define EXTENDED_CAPABILITIES 0x100
#define CONFIG_BYTES 0x1000
#define CAPABILITY_ACS 0x000d
#define ACS_CONTROL 6
#define ACS_REDIRECTS 0x2c /* requests, completions, and by egress control */

typedef enum distance {
    ONE_SWITCH,
    ONE_HOST_BRIDGE,
    ONE_NUMA_NODE,
    ONE_SOCKET,
    CROSS_SOCKET,
} distance;

static const char *const distance_texts[] = {
    "stays within PCIe switches", "goes through one host bridge",
    "goes through the CPU, within one NUMA node", "crosses NUMA nodes", "crosses sockets"};

typedef struct bus_name {
    char text[PCI_BUS_BYTES + 8];
} bus_name;

static bus_name name_of(hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev; /* a bridge's start alike */
    bus_name name;
    snprintf(name.text, sizeof name.text, "%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->dev,
             pci->func);
    return name;
}

static bool is_pci_bridge(hwloc_obj_t o)
{
    return o && o->type == HWLOC_OBJ_BRIDGE &&
           o->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

/* hwloc's own function for this does not take devices. */
static hwloc_obj_t meeting_point(hwloc_obj_t a, hwloc_obj_t b)
{
    for (; a; a = a->parent) {
        for (hwloc_obj_t above = b; above; above = above->parent) {
            if (above == a) {
                return a;
            }
        }
    }
    return NULL;
}

static distance distance_between(hwloc_topology_t topology, hwloc_obj_t a, hwloc_obj_t b)
{
    hwloc_obj_t met = meeting_point(a, b);
    if (met->type == HWLOC_OBJ_BRIDGE) {
        return is_pci_bridge(met) ? ONE_SWITCH : ONE_HOST_BRIDGE;
    }
    a = hwloc_get_non_io_ancestor_obj(topology, a);
    b = hwloc_get_non_io_ancestor_obj(topology, b);
    if (hwloc_bitmap_intersects(a->nodeset, b->nodeset)) {
        return ONE_NUMA_NODE;
    }
    return hwloc_get_nbobjs_inside_cpuset_by_type(topology, met->cpuset, HWLOC_OBJ_PACKAGE) > 1
               ? CROSS_SOCKET
               : ONE_SOCKET;
}

typedef enum acs {
    ACS_OFF,
    ACS_HIDDEN,
    ACS_ON
} acs;

static acs read_acs(diagnosis *x, hwloc_obj_t bridge)
{
    slice config = diagnosis_read(x, "/sys/bus/pci/devices/%s/config", name_of(bridge).text);
    /* Only root may read past the first 64 bytes. */
    acs state = config.size < EXTENDED_CAPABILITIES ? ACS_HIDDEN : ACS_OFF;
    size_t at = EXTENDED_CAPABILITIES;
    for (size_t hops = 0;
         at >= EXTENDED_CAPABILITIES && at + 8 <= config.size && hops < CONFIG_BYTES; hops++) {
        uint32_t header = 0;
        memcpy(&header, config.data + at, sizeof header);
        if ((header & 0xffff) == CAPABILITY_ACS && config.data[at + ACS_CONTROL] & ACS_REDIRECTS) {
            state = ACS_ON;
        }
        at = header >> 20;
    }
    return state;
}

typedef struct survey {
    diagnosis *x;
    hwloc_topology_t topology;
    buffer redirecting; /* bridges' names */
    acs acs;
    bool switched; /* some route that carries the data could stay within switches */
} survey;

static void survey_ports(survey *s, hwloc_obj_t device, hwloc_obj_t met)
{
    s->switched = true;
    for (hwloc_obj_t port = device->parent; port != met; port = port->parent) {
        acs state = read_acs(s->x, port);
        s->acs = MAX(s->acs, state);
        if (state == ACS_ON && !strstr(buffer_text(&s->redirecting), name_of(port).text)) {
            buffer_printf(&s->redirecting, " %s", name_of(port).text);
        }
    }
}

static void report_route(survey *s, const gpu_identity *identity, hwloc_obj_t from, hwloc_obj_t to,
                         const char *kind, bool carries)
{
    distance d = distance_between(s->topology, from, to);
    bool slow = carries && d >= ONE_SOCKET;
    diagnosis_add(s->x, "route",
                  slow      ? LEVEL_SLOWS
                  : carries ? LEVEL_OK
                            : LEVEL_NOTE,
                  slow ? "Read this data with a GPU on its side, or keep a copy on this GPU's side"
                       : NULL,
                  "from cuda:%u to the %s %s, it %s", identity->ordinal, kind, name_of(to).text,
                  distance_texts[d]);
    if (carries && d == ONE_SWITCH) {
        survey_ports(s, from, meeting_point(from, to));
        survey_ports(s, to, meeting_point(from, to));
    }
}

static bool has_rdma(hwloc_obj_t nic)
{
    for (hwloc_obj_t child = nic->io_first_child; child; child = child->next_sibling) {
        if (child->type == HWLOC_OBJ_OS_DEVICE &&
            child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS) {
            return true;
        }
    }
    return false;
}

/* The nearest with RDMA, or failing those the nearest. */
static hwloc_obj_t best_nic(hwloc_topology_t topology, hwloc_obj_t from)
{
    hwloc_obj_t best = NULL;
    unsigned best_rank = UINT_MAX;
    for (hwloc_obj_t nic = NULL; (nic = hwloc_get_next_pcidev(topology, nic));) {
        if (nic->attr->pcidev.class_id >> 8 == CLASS_NETWORK) {
            unsigned rank =
                distance_between(topology, from, nic) + (has_rdma(nic) ? 0 : CROSS_SOCKET + 1);
            best = rank < best_rank ? nic : best;
            best_rank = MIN(rank, best_rank);
        }
    }
    return best;
}

static void survey_gpu(survey *s, const gpu_identity *identity)
{
    diagnosis *x = s->x;
    hwloc_obj_t from = hwloc_get_pcidev_by_busidstring(s->topology, identity->pci_bus);
    if (!from) {
        diagnosis_add(x, "route", LEVEL_UNKNOWN, NULL, "sysfs does not show cuda:%u at %s",
                      identity->ordinal, identity->pci_bus);
        return;
    }
    hwloc_obj_t farthest = NULL;
    for (size_t i = 0; i < x->drive_count; i++) {
        hwloc_obj_t drive = hwloc_get_pcidev_by_busidstring(s->topology, x->drives[i]);
        if (drive && (!farthest || distance_between(s->topology, from, drive) >
                                       distance_between(s->topology, from, farthest))) {
            farthest = drive;
        }
    }
    if (farthest) {
        report_route(s, identity, from, farthest, x->drive_count > 1 ? "farthest drive" : "drive",
                     true);
    }
    bool networked = x->driver && x->driver->networked;
    hwloc_obj_t nic = best_nic(s->topology, from);
    if (nic) {
        report_route(s, identity, from, nic, has_rdma(nic) ? "nearest RDMA NIC" : "nearest NIC",
                     networked);
    }
    if (networked && !(nic && has_rdma(nic))) {
        diagnosis_add(x, "route", LEVEL_BLOCKS,
                      "Load the NIC's RDMA driver, or give the container its devices",
                      "cuda:%u has no NIC with RDMA", identity->ordinal);
    }
}

static void report_acs(survey *s)
{
    if (s->acs == ACS_ON) {
        diagnosis_add(s->x, "acs", LEVEL_SLOWS,
                      "Turn ACS off in the firmware, or with `setpci -s PORT ECAP_ACS+6.w=0`",
                      "it sends the traffic up to the CPU at%s", buffer_text(&s->redirecting));
    } else if (s->acs == ACS_HIDDEN) {
        diagnosis_add(s->x, "acs", LEVEL_UNKNOWN, "To know, run this as root",
                      "only root may read the switches' setting");
    } else {
        diagnosis_add(s->x, "acs", LEVEL_OK, NULL, "%s",
                      s->switched ? "it is off in the switches on the way"
                                  : "it does not matter, as no route was found within switches");
    }
}

static void check_iommu(diagnosis *x)
{
    bool grouped = false;
    for (size_t i = 0; i < x->gpus.count + x->drive_count; i++) {
        const char *bus =
            i < x->gpus.count ? x->gpus.items[i].pci_bus : x->drives[i - x->gpus.count];
        slice type = diagnosis_read(x, "/sys/bus/pci/devices/%s/iommu_group/type", bus);
        grouped |= type.size > 0;
        if (slice_starts_with(type, slice_of("DMA"))) {
            diagnosis_add(x, "iommu", LEVEL_SLOWS, "Boot with `iommu=pt`, or with the IOMMU off",
                          "it translates for %s, which can slow or break transfers between devices",
                          bus);
            return;
        }
    }
    diagnosis_add(x, "iommu", LEVEL_OK, NULL, "%s",
                  grouped ? "it passes addresses through" : "none is in use");
}

void doctor_check_routes(diagnosis *x)
{
    survey s = {x};
    char path[PATH_MAX];
    if (x->options->root[0]) {
        setenv("HWLOC_FSROOT", x->options->root, 1);
    }
    if (!diagnosis_resolve(x, path, "/sys/bus/pci/devices") ||
        hwloc_topology_init(&s.topology) != 0) {
        diagnosis_add(x, "route", LEVEL_UNKNOWN, "In a sandbox, run this on the host",
                      "sysfs does not show the PCIe devices, and so neither the IOMMU nor ACS");
        return;
    }
    hwloc_topology_set_io_types_filter(s.topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_flags(s.topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (hwloc_topology_load(s.topology) != 0) {
        diagnosis_add(x, "route", LEVEL_UNKNOWN, NULL, "hwloc cannot read the topology");
    } else if (x->gpus.count > 0) {
        for (unsigned i = 0; i < x->gpus.count; i++) {
            survey_gpu(&s, &x->gpus.items[i]);
        }
        if (strstr(diagnosis_read(x, "/proc/cpuinfo").data, " hypervisor")) {
            diagnosis_add(
                x, "route", LEVEL_NOTE, NULL,
                "this is a virtual machine, whose host may have other routes, ACS and an IOMMU");
        }
        report_acs(&s);
    }
    if (x->gpus.count + x->drive_count > 0) {
        check_iommu(x);
    }
    hwloc_topology_destroy(s.topology);
    buffer_free(&s.redirecting);
}
