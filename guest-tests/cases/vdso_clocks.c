/* The vDSO is a shared library that the C library accepts, and its clocks agree with the system calls. */
#include "case.h"
#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

static int64_t nanoseconds(struct timespec time)
{
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int64_t by_system_call(clockid_t clock)
{
    struct timespec time = {0};
    syscall(SYS_clock_gettime, clock, &time);
    return nanoseconds(time);
}

int main(void)
{
    Dl_info library;
    void *start = (void *)getauxval(AT_SYSINFO_EHDR);
    EXPECT(start && dladdr(start, &library) && !strncmp(library.dli_fname, "linux-", 6), "there is no vDSO");

    const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME, CLOCK_THREAD_CPUTIME_ID};
    struct timespec time;
    for (int round = 0; round < 2000; round++) {
        clockid_t clock = clocks[round % COUNT(clocks)];
        int64_t before = by_system_call(clock);
        EXPECT(!clock_gettime(clock, &time) && time.tv_nsec < 1000000000, "clock %d: %m", clock);
        EXPECT(before <= nanoseconds(time) && nanoseconds(time) <= by_system_call(clock), "clock %d is off", clock);
    }
    struct timeval now;
    int64_t before = by_system_call(CLOCK_REALTIME) / 1000;
    gettimeofday(&now, NULL);
    int64_t microseconds = now.tv_sec * 1000000LL + now.tv_usec;
    EXPECT(before <= microseconds && microseconds <= by_system_call(CLOCK_REALTIME) / 1000, "gettimeofday is off");
    EXPECT(!clock_getres(CLOCK_MONOTONIC, &time) && nanoseconds(time) > 0, "clock_getres: %m");
    EXPECT_ERROR(clock_gettime(99, &time), EINVAL);
    return verdict();
}
