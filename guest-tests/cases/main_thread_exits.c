/* A process outlives its main thread, and any thread can end it or replace it while the others spin or sleep. */
#include "code.h"
#include <pthread.h>

static pthread_t main_thread;

static _Noreturn void *spin(void *unused)
{
    for (;;)
        __asm__ volatile("");
}

static _Noreturn void *sleep_forever(void *unused)
{
    for (;;)
        pause();
}

static void start(void *(*body)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, body, NULL);
}

static void *exit_process(void *unused)
{
    usleep(2000);
    _exit(9);
}

static void *replace_process(void *unused)
{
    usleep(2000);
    execl("/proc/self/exe", "replaced", "again", NULL);
    _exit(1);
}

static void *(*ending)(void *);

static void end_from_thread(void)
{
    start(spin);
    start(sleep_forever);
    start(ending);
    spin(NULL);
}

static void *survive(void *unused)
{
    void *result;
    pthread_join(main_thread, &result);
    EXPECT(result == &main_thread, "the main thread's result was lost");
    char *page = map_pages(NULL, 1, RWX);
    for (int version = 0; version < 3; version++) {
        write_function(page, version);
        expect_calls(page, 100, version, "the main thread's exit");
    }
    /* The process ends with status 0 when its last thread does. */
    verdict();
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return gettid() == getpid() ? 9 : 1;
    ending = exit_process;
    EXPECT(in_child(end_from_thread) == 9 << 8, "exit from a thread gave the wrong status");
    ending = replace_process;
    EXPECT(in_child(end_from_thread) == 9 << 8, "exec from a thread gave the wrong status");

    main_thread = pthread_self();
    start(survive);
    pthread_exit(&main_thread);
}
