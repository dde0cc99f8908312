/* Signals from timers and from other threads land in threads that keep making new code, as their handlers do too. None
   is lost, repeated or out of order. The size is the number of signals. */
#include "stress.h"
#include <time.h>

enum { WORKERS = 4, SLOTS = 512, MOST_QUEUED = 16 };

static struct worker {
    pthread_t thread;
    char *code, *handler_code;
    volatile int armed, fired, sent, received;
} workers[WORKERS];
static __thread struct worker *self;
static pthread_barrier_t everyone;
static int share;

static void on_timer(int number, siginfo_t *info, void *context)
{
    rewrite_and_call(self->handler_code, self->fired, 1);
    self->fired++;
}

static void on_message(int number, siginfo_t *info, void *context)
{
    EXPECT(info->si_value.sival_int == self->received, "got signal %d, want %d", info->si_value.sival_int, self->received);
    self->received++;
}

static void *work(void *argument)
{
    unsigned noise = (long)argument;
    struct worker *next = &workers[(noise + 1) % WORKERS];
    self = &workers[noise];
    self->thread = pthread_self();
    self->code = map_pages(NULL, SLOTS * RETURN_SIZE / PAGE, RWX);
    self->handler_code = map_pages(NULL, 1, RWX);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, ._sigev_un._tid = gettid()};
    EXPECT(!timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create: %m");
    pthread_barrier_wait(&everyone);

    /* A worker never waits for its neighbour, which may have no processor. Its timer makes up the number. */
    for (double sum = 0, steps = 1; !bad && self->fired + next->sent < share; steps++) {
        if (self->armed == self->fired) {
            self->armed++;
            timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000 + next_random(&noise) / 4}, NULL);
        }
        if (next->sent - next->received < MOST_QUEUED && next_random(&noise) % 8 == 0)
            next->sent += !pthread_sigqueue(next->thread, SIGRTMIN, (union sigval){.sival_int = next->sent});
        rewrite_and_call(self->code + next_random(&noise) % SLOTS * RETURN_SIZE, next_random(&noise), 3);
        sum += 2 * steps - 1;
        EXPECT(sum == steps * steps, "the sum of %.0f odd numbers is %.0f", steps, sum);
    }
    pthread_barrier_wait(&everyone);
    while (!bad && (self->fired != self->armed || self->received != self->sent))
        sched_yield();
    return NULL;
}

int main(int argc, char **argv)
{
    share = chosen_size(argc, argv, 1000) / WORKERS;
    handle(SIGALRM, on_timer, 0);
    handle(SIGRTMIN, on_message, 0);
    pthread_barrier_init(&everyone, NULL, WORKERS);
    pthread_t threads[WORKERS];
    for (int index = 0; index < WORKERS; index++)
        threads[index] = start_thread(work, index);
    for (int index = 0; index < WORKERS; index++)
        pthread_join(threads[index], NULL);
    expect_peak_below(160);
    return verdict();
}
