/* The vsyscall page tells the time if /proc/self/maps lists it. If the kernel
   leaves it out, a call into it faults. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static sigjmp_buf escape;

static void on_segv(int sig)
{
    siglongjmp(escape, 1);
}

int main(void)
{
    char line[4400];
    volatile int listed = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        listed |= strstr(line, "[vsyscall]") != NULL;
    signal(SIGSEGV, on_segv);
    if (sigsetjmp(escape, 1)) {
        puts(listed ? "the page is listed, but a call into it faulted" : "ok");
        return listed;
    }
    time_t before = time(NULL), stored = 0;
    time_t told = ((time_t (*)(time_t *))0xffffffffff600400)(&stored);
    if (!listed || told != stored || told < before || told > time(NULL)) {
        printf("listed %d, returned %ld, stored %ld, want about %ld\n", listed, told, stored, before);
        return 1;
    }
    puts("ok");
    return 0;
}
