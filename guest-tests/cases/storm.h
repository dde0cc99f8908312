/* A timer for cases that want signals to land everywhere. Include this header first. */
#include "case.h"
#include <time.h>

static timer_t storm_timer;

/* Asks for one SIGALRM soon. The delay varies, and grows while the program
   makes no progress between signals, so that it suits an engine of any speed. */
static inline void strike_soon(int progressed)
{
    static unsigned noise = 1, patience;
    noise = noise * 1103515245 + 12345;
    patience = progressed ? patience - patience / 16 : patience + patience / 2 + 1000;
    long delay = 1000 + (noise >> 16) % 8000 + (patience < 500000000 ? patience : 500000000);
    timer_settime(storm_timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
}

static inline void prepare_storm(void (*handler)(int, siginfo_t *, void *))
{
    handle(SIGALRM, handler, SA_RESTART);
    EXPECT(!timer_create(CLOCK_MONOTONIC, NULL, &storm_timer), "timer_create: %m");
}
