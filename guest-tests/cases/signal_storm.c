/* A computation full of calls, returns, indirect jumps, floating point and
   system calls gives the same result under a storm of signals as in peace, and
   the handler always finds it in the program's own code. */
#include "storm.h"
#include <math.h>
#include <sys/syscall.h>

#define SIGNALS 10000

extern char __executable_start[], etext[];
static volatile long progress, signals, computing;

static OPAQUE uint64_t rotate(uint64_t x) { return x << 13 | x >> 51; }
static OPAQUE uint64_t divide(uint64_t x) { return x + x / (x % 251 + 3); }
static OPAQUE uint64_t scale(uint64_t x) { return x ^ (uint64_t)((double)(x >> 20) * 1.37 + 0.5); }
static uint64_t (*const steps[])(uint64_t) = {rotate, divide, scale};

/* Stays out of the C library, so that the PC can be checked. */
static long parent_id(void)
{
#ifdef __aarch64__
    register long number __asm__("x8") = SYS_getppid, result __asm__("x0");
    __asm__ volatile("svc 0" : "=r"(result) : "r"(number));
#elif defined __i386__
    long result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(SYS_getppid));
#else
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(SYS_getppid) : "rcx", "r11");
#endif
    return result;
}

static OPAQUE uint64_t descend(uint64_t x, int depth)
{
    progress++;
    if (!depth)
        return steps[x % COUNT(steps)](x * 0x9e3779b97f4a7c15 + 1);
    switch (x >> 7 & 7) {
    case 0: x += 17; break;
    case 1: x ^= x >> 9; break;
    case 2: x = rotate(x); break;
    case 3: x *= 33; break;
    case 4: x = ~x; break;
    case 5: x += x % 512 ? 1 : parent_id(); break;
    case 6: x -= depth; break;
    }
    uint64_t sum, carry = __builtin_add_overflow(descend(x, depth - 1), descend(x + 1, depth - 1), &sum);
    return sum + carry;
}

static void on_alarm(int number, siginfo_t *info, void *context)
{
    static long last_progress;
    static volatile double disturbance = 1;
    char *pc = saved_pc(context);
    EXPECT(!computing || (pc >= __executable_start && pc < etext), "the PC %p is outside the program", pc);
    disturbance = sqrt(disturbance + rotate(signals++) % 7);
    strike_soon(progress != last_progress);
    last_progress = progress;
}

int main(void)
{
    uint64_t calm[16];
    for (int i = 0; i < COUNT(calm); i++)
        calm[i] = descend(i, 9);
    prepare_storm(on_alarm);
    strike_soon(1);
    for (int i = 0; signals < SIGNALS && !bad; i = (i + 1) % COUNT(calm)) {
        computing = 1;
        uint64_t got = descend(i, 9);
        computing = 0;
        EXPECT(got == calm[i], "result %d changed after %ld signals", i, signals);
    }
    signal(SIGALRM, SIG_IGN);
    return verdict();
}
