/* Several threads make children in every way, while others rewrite code, change mappings and start threads. Each child
   finds a process that works. The size is the number of children. */
#include "stress.h"
#include <spawn.h>

enum { PARENTS = 3, STATUS = 42 };

static volatile int finished;
static int share;

static void *make_code(void *value)
{
    char *page = map_pages(NULL, 1, RWX);
    rewrite_and_call(page, (long)value, 100);
    munmap(page, PAGE);
    return NULL;
}

static void *disturb(void *with_threads)
{
    for (long round = 0; !finished; round++) {
        if (with_threads)
            pthread_join(start_thread(make_code, round), NULL);
        else
            make_code((void *)round);
        signal(SIGUSR1, round % 2 ? SIG_IGN : SIG_DFL);
    }
    return NULL;
}

static OPAQUE pid_t make_child(int round, char *page)
{
    pid_t child = -1;
    if (round % 16 == 0) {
        posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"child", "0", NULL}, environ);
    } else if (round % 4 == 0) {
        if ((child = vfork()) == 0)
            _exit(STATUS);
    } else if ((child = fork()) == 0) {
        rewrite_and_call(page, ~round, 10);
        signal(SIGUSR1, SIG_IGN);
        pthread_join(start_thread(make_code, round), NULL);
        _exit(STATUS + bad);
    }
    return child;
}

static volatile pid_t victim;

static void *end_victim(void *unused)
{
    while (!victim)
        usleep(100);
    kill(victim, SIGTERM);
    return NULL;
}

/* A signal ends a child of vfork, at any point in its work. */
static OPAQUE void end_busy_child(char *page)
{
    victim = 0;
    pthread_t thread = start_thread(end_victim, 0);
    if (vfork() == 0)
        for (unsigned value = victim = getpid();; value++)
            rewrite_and_call(page, value, 1);
    int status = wait_status(victim);
    EXPECT(status == SIGTERM, "a child of vfork ended with status %#x", status);
    pthread_join(thread, NULL);
}

static void *keep_child_busy(void *page)
{
    if (vfork() == 0) {
        victim = getpid();
        for (int value = 0; value < 50; value++)
            rewrite_and_call(page, value, 1);
        _exit(0);
    }
    return NULL;
}

static void exit_under_busy_child(void)
{
    victim = 0;
    start_thread(disturb, 0);
    start_thread(keep_child_busy, (long)map_pages(NULL, 1, RWX));
    while (!victim)
        sched_yield();
}

/* A child of vfork outlives a parent whose other threads were at work. Its end closes the pipe. */
static void orphan_busy_child(void)
{
    int ends[2];
    EXPECT(!pipe(ends) && in_child(exit_under_busy_child) == 0, "the parent failed");
    EXPECT(!close(ends[1]) && !read(ends[0], &(char){0}, 1) && !close(ends[0]), "read: %m");
}

static void *make_children(void *unused)
{
    char *page = map_pages(NULL, 1, RWX);
    for (int round = 0; round < share; round++) {
        rewrite_and_call(page, round, 10);
        pid_t child = make_child(round, page);
        int status = child > 0 ? wait_status(child) : -1;
        EXPECT(status == STATUS << 8, "child %d ended with status %#x", round, status);
        expect_calls(page, 1, round & 0xffff, "a child's store");
    }
    return NULL;
}

int main(int argc, char **argv)
{
    share = (chosen_size(argc, argv, 15) + PARENTS - 1) / PARENTS;
    if (!share)
        return STATUS;
    char *page = map_pages(NULL, 1, RWX);
    for (int round = 0; round < 3 + share / 20; round++) {
        end_busy_child(page);
        orphan_busy_child();
    }
    pthread_t parents[PARENTS], others[] = {start_thread(disturb, 0), start_thread(disturb, 1)};
    for (int index = 0; index < PARENTS; index++)
        parents[index] = start_thread(make_children, 0);
    for (int index = 0; index < PARENTS; index++)
        pthread_join(parents[index], NULL);
    finished = 1;
    for (int index = 0; index < COUNT(others); index++)
        pthread_join(others[index], NULL);
    expect_peak_below(160);
    return verdict();
}
