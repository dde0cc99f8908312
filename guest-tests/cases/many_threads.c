/* Hundreds of threads can live at once, each with its own thread-local data and
   signals, and ones that have ended leave no memory behind. */
#include "case.h"
#include <pthread.h>

enum { AT_ONCE = 300, IN_TURN = 1500 };

static pthread_barrier_t everyone;
static __thread long own;
static __thread volatile int signalled;

static void on_signal(int number, siginfo_t *info, void *context)
{
    signalled++;
}

static void *meet(void *number)
{
    own = (long)number;
    pthread_barrier_wait(&everyone);
    pthread_barrier_wait(&everyone);
    while (!signalled)
        usleep(1000);
    char text[32];
    snprintf(text, sizeof text, "%ld", own * signalled);
    return (void *)atol(text);
}

static void *echo(void *number)
{
    return number;
}

static long virtual_pages(void)
{
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    EXPECT(fscanf(statm, "%ld", &pages) == 1, "no size in /proc/self/statm");
    fclose(statm);
    return pages;
}

static void expect_result(pthread_t thread, long want)
{
    void *result;
    pthread_join(thread, &result);
    EXPECT((long)result == want, "thread %ld gave %ld", want, (long)result);
}

int main(void)
{
    static pthread_t threads[AT_ONCE];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    pthread_barrier_init(&everyone, NULL, AT_ONCE + 1);
    handle(SIGUSR1, on_signal, 0);
    for (long i = 0; i < AT_ONCE; i++)
        if (pthread_create(&threads[i], &small, meet, (void *)i)) {
            printf("thread %ld did not start\n", i);
            return 1;
        }
    pthread_barrier_wait(&everyone);
    for (int i = 0; i < AT_ONCE; i++)
        pthread_kill(threads[i], SIGUSR1);
    pthread_barrier_wait(&everyone);
    for (int i = 0; i < AT_ONCE; i++)
        expect_result(threads[i], i);

    long pages_before = virtual_pages();
    for (long i = 0; i < IN_TURN && !bad; i++) {
        EXPECT(!pthread_create(threads, &small, echo, (void *)i), "thread %ld did not start", i);
        expect_result(threads[0], i);
    }
    long growth = virtual_pages() - pages_before;
    EXPECT(growth < IN_TURN * 4, "%d threads left %ld pages behind", IN_TURN, growth);
    return verdict();
}
