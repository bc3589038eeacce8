#pragma once

/* Moves the calling thread, and the threads that it starts, to the cores of a PCI device's NUMA
 * node. Memory that they touch first then lies there too. Returns the node, or -1 if nothing was
 * changed. */
int numa_move_near(const char *pci_bus);
