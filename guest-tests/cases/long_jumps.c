/* longjmp abandons any number of frames, any number of times, also out of a
   signal handler, and the frames that remain still return to their callers. */
#include "case.h"
#include <setjmp.h>

static sigjmp_buf landing;

static void on_signal(int number, siginfo_t *info, void *context)
{
    siglongjmp(landing, 1);
}

static OPAQUE int dive(int depth, int by_signal)
{
    static volatile int after_call;
    if (depth)
        after_call = dive(depth - 1, by_signal);
    else if (by_signal)
        raise(SIGUSR1);
    else
        siglongjmp(landing, 1);
    return after_call;
}

static OPAQUE int climb(int height, int round)
{
    if (height)
        return climb(height - 1, round) * 3 % 1009;
    if (sigsetjmp(landing, 0))
        return 1;
    dive(round % 97, round % 50 == 0);
    return 0;
}

int main(void)
{
    handle(SIGUSR1, on_signal, SA_NODEFER);
    const int powers[] = {1, 3, 9, 27, 81, 243, 729};
    for (int round = 0; round < 3 * HOT; round++) {
        int height = round % COUNT(powers), got = climb(height, round);
        EXPECT(got == powers[height], "round %d gave %d, want %d", round, got, powers[height]);
    }
    return verdict();
}
