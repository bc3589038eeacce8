/* Plants one wrong bit in a burn and one in a test of memory, from outside the program.
 *
 * It is an audit library of the dynamic linker (LD_AUDIT), and stands between the program and
 * cuLaunchKernel. Before the third comparison of each kind, it flips a bit in the memory that is
 * about to be compared. */
#include <link.h>
#include <stdint.h>
#include <string.h>

typedef int launch_fn(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                      unsigned, void *stream, void **arguments, void **extra);

enum {
    WORDS,
    REFERENCE,
    COUNT,
    MISMATCHES = 6
}; /* the arguments of the kernel `screen` */

static launch_fn *launch;
static int (*wait_for)(void *stream);
static int (*download)(void *to, uint64_t from, size_t size);
static int (*upload)(uint64_t to, const void *from, size_t size, void *stream);

static int flip_and_launch(void *kernel, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e,
                           unsigned f, unsigned shared, void *stream, void **arguments,
                           void **extra)
{
    static unsigned comparisons[2];
    uint64_t *const *given = (uint64_t *const *)arguments;
    if (*given[MISMATCHES] && ++comparisons[*given[REFERENCE] != 0] == 3) {
        uint64_t address = *given[WORDS] + (*given[COUNT] - 1) * sizeof(uint64_t);
        uint64_t word = 0;
        wait_for(stream);
        download(&word, address, sizeof word);
        word ^= 1;
        upload(address, &word, sizeof word, stream);
        wait_for(stream);
    }
    return launch(kernel, a, b, c, d, e, f, shared, stream, arguments, extra);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
unsigned la_version(unsigned version)
{
    return version;
}

/* Only what the program itself looks up in the driver is reported. */
unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie)
{
    return !map->l_name[0]                     ? LA_FLG_BINDFROM
           : strstr(map->l_name, "libcuda.so") ? LA_FLG_BINDTO
                                               : 0;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to,
                       unsigned *flags, const char *name)
{
    static const struct {
        const char *name;
        void *function;
    } wanted[] = {{"cuLaunchKernel", &launch},
                  {"cuStreamSynchronize", &wait_for},
                  {"cuMemcpyDtoH_v2", &download},
                  {"cuMemcpyHtoDAsync_v2", &upload}};
    /* For dlsym, the linker reports every caller. A cookie starts as its object's map. */
    const struct link_map *caller = NULL;
    memcpy(&caller, from, sizeof *from);
    if (caller->l_name[0]) {
        return symbol->st_value;
    }
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        if (strcmp(name, wanted[i].name) == 0) {
            memcpy(wanted[i].function, &symbol->st_value, sizeof symbol->st_value);
        }
    }
    return strcmp(name, "cuLaunchKernel") == 0 ? (uintptr_t)flip_and_launch : symbol->st_value;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
