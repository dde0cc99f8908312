/* A signal that lands just before a blocking system call is not put off until
   the call returns: here only its handler can end the wait. */
#include "storm.h"

static int ends[2];

static void on_alarm(int number, siginfo_t *info, void *context)
{
    EXPECT(write(ends[1], "x", 1) == 1, "write: %m");
}

int main(void)
{
    EXPECT(!pipe(ends), "pipe: %m");
    prepare_storm(on_alarm);
    for (int round = 0; round < 8000 && !bad; round++) {
        char byte;
        strike_soon(1);
        for (volatile int spin = round % 2000; spin; spin--)
            ;
        EXPECT(read(ends[0], &byte, 1) == 1, "read: %m");
    }
    return verdict();
}
