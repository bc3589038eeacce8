/* The baseline for the loader on the CPU: opens, reads and closes each file once.
 *
 * usage: read_files THREADS < paths        Prints the seconds taken. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PATHS_MAX (1 << 22)
#define THREADS_MAX 64

static char *paths[PATHS_MAX];
static size_t count;
static atomic_size_t next;

static void *read_files(void *unused)
{
    char data[4096];
    for (size_t i = 0; (i = next++) < count;) {
        int fd = open(paths[i], O_RDONLY | O_NOATIME);
        if (fd < 0 || read(fd, data, sizeof data) <= 0) {
            perror(paths[i]);
            exit(1);
        }
        close(fd);
    }
    return NULL;
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    long threads = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (threads < 1 || threads > THREADS_MAX) {
        return 2;
    }
    for (char line[4096]; count < PATHS_MAX && fgets(line, sizeof line, stdin);) {
        paths[count++] = strndup(line, strcspn(line, "\n"));
    }
    pthread_t ids[THREADS_MAX];
    double start_s = now_s();
    for (long i = 0; i < threads; i++) {
        pthread_create(&ids[i], NULL, read_files, NULL);
    }
    for (long i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
    }
    printf("%f\n", now_s() - start_s);
    return 0;
}
