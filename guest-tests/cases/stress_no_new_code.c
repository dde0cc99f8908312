/* A program that forbids itself new executable memory, as systemd's MemoryDenyWriteExecute does, can still rewrite the
   code that it has, and run other programs. The size is how many it runs, one after another. */
#include "stress.h"
#include <sys/prctl.h>

enum { SET_MDWE = 65, GET_MDWE = 66, REFUSE_EXEC_GAIN = 1 };

int main(int argc, char **argv)
{
    if (!prctl(GET_MDWE, 0L, 0L, 0L, 0L)) {
        char *page = map_pages(NULL, 1, RWX);
        rewrite_and_call(page, 1, 2 * HOT);
        EXPECT(!prctl(SET_MDWE, (long)REFUSE_EXEC_GAIN, 0L, 0L, 0L), "prctl: %m");
        rewrite_and_call(page, 2, 4 * HOT);
        rewrite_and_call(page, 3, 1);
    }
    EXPECT(prctl(GET_MDWE, 0L, 0L, 0L, 0L) == REFUSE_EXEC_GAIN, "this needs Linux 6.3 or later");
    long count = chosen_size(argc, argv, 1);
    if (count && !bad) {
        char rest[24];
        sprintf(rest, "%ld", count - 1);
        execv("/proc/self/exe", (char *[]){argv[0], rest, NULL});
        EXPECT(0, "execv: %m");
    }
    expect_peak_below(64);
    return verdict();
}
