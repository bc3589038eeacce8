/* The cores and the memory that lie next to a GPU. Bytes from another NUMA node cross the link
 * between the sockets first, which all of a host's GPUs share. */
#pragma once

#include <sched.h>
#include <stddef.h>

#define PCI_DEVICES "/sys/bus/pci/devices"

typedef struct numa_node {
    int number; /* -1 if the system names none */
    cpu_set_t cores;
} numa_node;

/* `devices` is PCI_DEVICES, and `pci_bus` is like 0000:0A:00.0, in any letter case. */
numa_node numa_node_of(const char *devices, const char *pci_bus);

/* Moves the calling thread, and the threads that it starts, to those of the node's cores that it
 * may use, if they are `min_cores` at least. Returns the node's number, or else -1. */
int numa_move_to(const numa_node *node, unsigned min_cores);

/* Has the pages of an untouched mapping come from the node, while it has room. */
void numa_prefer(const numa_node *node, void *memory, size_t size);
