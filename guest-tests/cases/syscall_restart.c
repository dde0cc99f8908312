/* SA_RESTART resumes read but never nanosleep; without it read gives EINTR.
   Ignored signals interrupt nothing; ppoll's mask admits a pending signal. */
#include "case.h"
#include <poll.h>
#include <sys/time.h>
#include <time.h>

static int ends[2];
static volatile sig_atomic_t ticks, feed_at;

static void on_tick(int sig)
{
    if (++ticks == feed_at && write(ends[1], "x", 1) != 1)
        _exit(1);
}

static void start_ticks(void (*handler)(int), int flags, int feed)
{
    ticks = 0;
    feed_at = feed;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 4000}, {0, 4000}}, NULL);
}

int main(void)
{
    char byte;
    EXPECT(!pipe(ends), "pipe: %m");
    start_ticks(on_tick, SA_RESTART, 5);
    EXPECT(read(ends[0], &byte, 1) == 1, "read with SA_RESTART: %m");

    struct timespec left = {0}, three = {3, 0}, brief = {0, 30000000};
    EXPECT(nanosleep(&three, &left) && errno == EINTR, "nanosleep was restarted");
    EXPECT(left.tv_sec >= 1 && left.tv_sec <= 3, "nanosleep left %ld s", (long)left.tv_sec);

    start_ticks(on_tick, 0, 500);
    EXPECT(read(ends[0], &byte, 1) < 0 && errno == EINTR, "read without SA_RESTART was resumed");

    start_ticks(SIG_IGN, 0, 0);
    EXPECT(!nanosleep(&brief, NULL), "an ignored signal interrupted nanosleep");
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);

    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, &before);
    signal(SIGUSR1, on_tick);
    ticks = 0;
    raise(SIGUSR1);
    EXPECT(ppoll(NULL, 0, &three, &before) < 0 && ticks == 1, "ppoll missed a pending signal");
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    EXPECT(sigismember(&blocked, SIGUSR1), "ppoll did not restore the mask");
    return verdict();
}
