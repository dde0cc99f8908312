/* A program that starts under a tight `ulimit -v` gets most of it, and works on after it has taken the last page. The
   size is the number of new functions that it then runs. */
#include "stress.h"
#include <sys/resource.h>

enum { LIMIT = 80 << 20, PAGES = 256, SLOTS = PAGES * PAGE / RETURN_SIZE };

static char *code;
static volatile int handled;

static void on_signal(int number, siginfo_t *info, void *context)
{
    handled++;
}

static void run_new_code(void)
{
    rewrite_and_call(code, 7, HOT);
}

int main(int argc, char **argv)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_AS, &limit) && limit.rlim_max != LIMIT) {
        setrlimit(RLIMIT_AS, &(struct rlimit){LIMIT, LIMIT});
        execv("/proc/self/exe", argv);
        EXPECT(0, "execv: %m");
    }
    long count = chosen_size(argc, argv, 10000), taken = 0;
    setvbuf(stdout, NULL, _IONBF, 0);
    code = map_pages(NULL, PAGES, RWX);
    for (long size = LIMIT; size >= PAGE; size /= 2)
        while (mmap(NULL, size, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
            taken += size;
    EXPECT(taken > LIMIT / 2 && taken < LIMIT, "the program got %ld MB of %d", taken >> 20, LIMIT >> 20);

    for (long index = 0; index < count; index++)
        rewrite_and_call(code + index % SLOTS * RETURN_SIZE, index, 2);
    handle(SIGUSR1, on_signal, 0);
    EXPECT(!raise(SIGUSR1) && handled == 1, "the signal did not arrive");
    EXPECT(in_child(run_new_code) == 0, "a child failed");
    pid_t child = vfork();
    if (child == 0)
        _exit(0);
    EXPECT(child > 0 && wait_status(child) == 0, "vfork: %m");
    return verdict();
}
