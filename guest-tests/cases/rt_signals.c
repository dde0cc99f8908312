/* Every real-time signal up to SIGRTMAX can be handled and queued; blocked
   instances are all delivered, in order and with their values. */
#include "case.h"

static volatile int digits;

static void handler(int sig, siginfo_t *info, void *context)
{
    digits = digits * 10 + (info->si_code == SI_QUEUE ? info->si_value.sival_int : 9);
}

int main(void)
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO};
    for (int sig = SIGRTMIN; sig <= SIGRTMAX; sig++) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, sig);
        sigprocmask(SIG_BLOCK, &one, NULL);
        int failed = sigaction(sig, &action, NULL);
        digits = 0;
        for (int value = 1; value <= 3 && !failed; value++)
            failed = sigqueue(getpid(), sig, (union sigval){.sival_int = value});
        EXPECT(!failed, "signal %d cannot be used: %m", sig);
        EXPECT(digits == 0, "signal %d arrived while blocked", sig);
        sigprocmask(SIG_UNBLOCK, &one, NULL);
        EXPECT(failed || digits == 123, "signal %d delivered %d, want 123", sig, digits);
    }
    return verdict();
}
