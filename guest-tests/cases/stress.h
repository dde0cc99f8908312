/* For the stress cases. Each takes its size as its argument: with none it is quick, and `scripts/conformance stress`
   passes the full one. Include this header first. */
#include "code.h"
#include <pthread.h>

static inline long chosen_size(int argc, char **argv, long quick)
{
    return argc > 1 ? atol(argv[1]) : quick;
}

static inline unsigned next_random(unsigned *state)
{
    *state = *state * 1103515245 + 12345;
    return *state >> 16;
}

static inline void expect_peak_below(long megabytes)
{
    char line[256];
    long peak = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        sscanf(line, "VmHWM: %ld", &peak);
    EXPECT(peak > 0 && peak / 1024 < megabytes, "the peak of memory is %ld MB, want under %ld", peak / 1024, megabytes);
}

static inline pthread_t start_thread(void *(*body)(void *), long argument)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    int error = pthread_create(&thread, &attributes, body, (void *)argument);
    if (error) {
        printf("pthread_create: %s\n", strerror(error));
        exit(1);
    }
    return thread;
}
