/* Waves of threads, all alive at once, each run code of their own and share a lock. The size is the threads in a wave. */
#include "stress.h"

enum { WAVES = 3, TURNS = 50, SLOT = 64 };

static pthread_barrier_t everyone;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long turns;
static char *slots;
static __thread volatile long own, signalled;

static void on_signal(int number, siginfo_t *info, void *context)
{
    signalled = own;
}

static void *work(void *argument)
{
    own = (long)argument;
    write_function(slots + own * SLOT, own & 0xffff);
    pthread_barrier_wait(&everyone);
    for (int turn = 0; turn < TURNS; turn++) {
        expect_calls(slots + own * SLOT, 10, own & 0xffff, "the other threads' stores");
        pthread_mutex_lock(&mutex);
        turns++;
        pthread_mutex_unlock(&mutex);
    }
    raise(SIGUSR1);
    pthread_barrier_wait(&everyone);
    return (void *)signalled;
}

int main(int argc, char **argv)
{
    long count = chosen_size(argc, argv, 50);
    pthread_t *threads = calloc(count, sizeof *threads);
    slots = map_pages(NULL, count * SLOT / PAGE + 1, RWX);
    handle(SIGUSR1, on_signal, 0);
    pthread_barrier_init(&everyone, NULL, count);
    for (int wave = 0; wave < WAVES; wave++) {
        for (long index = 0; index < count; index++)
            threads[index] = start_thread(work, index);
        for (long index = 0; index < count; index++) {
            void *result;
            EXPECT(!pthread_join(threads[index], &result) && (long)result == index, "thread %ld gave %p", index, result);
        }
    }
    EXPECT(turns == WAVES * TURNS * count, "the lock was taken %ld times", turns);
    expect_peak_below(64 + count / 10);
    return verdict();
}
