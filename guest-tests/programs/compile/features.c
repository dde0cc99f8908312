/* The features of C whose code a compiler to modules must find, or whose frames it must leave intact. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#define KEEP __attribute__((noipa))
#define SHOW(value) printf("%s = %ld\n", #value, (long)(value))

static int descending(const void *a, const void *b) { return *(const int *)b - *(const int *)a; }

KEEP static long function_pointers(void) {
    int numbers[] = {3, 1, 4, 1, 5, 9, 2, 6};
    long (*volatile parse)(const char *, char **, int) = strtol;
    qsort(numbers, 8, sizeof *numbers, descending);
    return numbers[0] * 100 + numbers[7] + parse("5000", NULL, 10);
}

static int chosen(void) { return 77; }
static int (*choose(void))(void) { return chosen; }
int at_start_up(void) __attribute__((ifunc("choose")));

KEEP static int twice(int n) { return 2 * n; }

KEEP static long switch_table(int rounds) {
    long total = 1;
    for (int i = 0; i < rounds; i++) {
        int step = i * 7 % 16;
        switch (step) {
        case 0: total += twice(i); /* This return site is a case too. */
        case 1: twice(step);
        case 2: total ^= step; break;
        case 3: total *= 3; break;
        case 4: total -= i; continue;
        case 5: total <<= 1;
        case 6: total += 6; break;
        case 7: total %= 1000003; break;
        case 8: total += 88; break;
        case 9: total -= 9; break;
        case 10: total ^= 1010; break;
        case 11: total /= 2; break;
        case 12: total |= 12; break;
        case 13: total += step * i; break;
        default: total++;
        }
        if (i % 5 == 0) twice(i); /* And this one is a branch's target. */
        total &= 0xffffff;
    }
    return total;
}

KEEP static long computed_goto(const char *program) {
    static const int offsets[] = {0, &&doubling - &&adding, &&end - &&adding};
    long value = 0;
    goto *(&&adding + offsets[*program++ - '0']);
adding:
    value += 3;
    goto *(&&adding + offsets[*program++ - '0']);
doubling:
    value *= 2;
    goto *(&&adding + offsets[*program++ - '0']);
end:
    return value;
}

KEEP static long varargs(int count, ...) {
    va_list list;
    long total = 0;
    va_start(list, count);
    for (int i = 0; i < count; i++) total = total * 3 + (i % 2 ? (long)va_arg(list, double) : va_arg(list, int));
    va_end(list);
    return total;
}

struct large { long parts[5]; };

KEEP static long many(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, struct large k) {
    for (int round = 0; round < 3; round++) j += i + k.parts[round];
    return a + b + c + d + e + f + g + h + j;
}

KEEP static long stack_arguments(void) {
    long total = 0;
    for (int i = 0; i < 5; i++) total += many(i, 1, 2, 3, 4, 5, 6, 7, total, i, (struct large){{i, 2, 3}});
    return total;
}

static jmp_buf target;
KEEP static void leap(int n) { longjmp(target, n); }

KEEP static long long_jumps(void) {
    volatile int visits = 0;
    int code = setjmp(target);
    visits += code + 1;
    if (code < 5) leap(code + 1);
    return visits;
}

KEEP static long run_time_frames(int n) {
    long total = 0;
    for (int size = 1; size < n; size++) {
        int array[size], *more = alloca(size * sizeof *more);
        _Alignas(64) int aligned = size;
        for (int i = 0; i < size; i++) array[i] = more[i] = i + aligned;
        total += array[size / 2] + more[0] + (uintptr_t)&aligned % 64;
    }
    return total;
}

KEEP static long pieces(long seed) {
    union { uint64_t whole; uint32_t halves[2]; uint8_t bytes[8]; float real; } u = {seed};
    struct { unsigned low : 3, middle : 9; signed high : 4; char tail; } bits = {0};
    signed char small = -3;
    double sum = 0;
    for (int i = 0; i < 20; i++) {
        u.bytes[5] += i;
        u.halves[0] ^= u.halves[1] + small--;
        bits.middle += u.bytes[1];
        bits.high--;
        sum += bits.high * 0.5f;
    }
    u.real = sum;
    return u.whole + bits.middle;
}

KEEP static long recursion(int n) {
    long left = n, right = 1;
    if (n > 1) left = recursion(n - 1), right = recursion(n - 2);
    return left + right + n;
}

KEEP static long churn(long rounds) {
    long a = 1, b = 2, c = 3, d = 4;
    for (long i = 0; i < rounds; i++) a += i, b ^= a, c += b >> 3, d -= c;
    return (a ^ b ^ c ^ d) & 0xffffffff;
}

static void *worker(void *rounds) { return (void *)churn((long)rounds); }

KEEP static long threads(void) {
    pthread_t ids[3];
    long total = 0;
    for (long i = 0; i < 3; i++) pthread_create(&ids[i], NULL, worker, (void *)(20000 + i));
    for (int i = 0; i < 3; i++) {
        void *result;
        pthread_join(ids[i], &result);
        total += (long)result;
    }
    return total;
}

static volatile sig_atomic_t ticks;
static void on_tick(int number) { ticks += churn(number) != 0; }

/* The handler uses the same spare registers as the loop that it interrupts. */
KEEP static long spin(void) {
    unsigned long once = 0, thrice = 0, down = 0;
    while (ticks < 20) once++, thrice += 3, down--;
    return thrice == 3 * once && down == -once;
}

KEEP static long interruptions(void) {
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    long is_intact = spin();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    return is_intact;
}

enum { PAGE = 4096, PAGES = 8 };

static void on_fault(int number, siginfo_t *info, void *context) {
    mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE);
    churn(number + !context);
}

/* Each statement changes a variable and then faults, and must not count twice when it runs again. */
KEEP static long touch(char *pages) {
    long count = 0, total = 0;
    for (int page = 0; page < PAGES; page += 2) {
        total += ++count + pages[page * PAGE];
        pages[(page + 1) * PAGE] += count++;
        total += pages[(page + 1) * PAGE];
    }
    return total * 100 + count;
}

KEEP static long faults(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    return touch(mmap(NULL, PAGES * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static ucontext_t outer, inner;
static long produced;
static void yield(void) { swapcontext(&inner, &outer); }
static void resume(void) { swapcontext(&outer, &inner); }

static void producer(void) {
    for (long square = 0, odd = 1;; square += odd, odd += 2) produced = square, yield();
}

KEEP static long consumer(void) {
    long total = 0;
    for (int i = 0; i < 10; i++) resume(), total += produced * i;
    return total;
}

KEEP static long coroutines(void) {
    static char stack[1 << 16];
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&inner, producer, 0);
    return consumer();
}

KEEP static long nested(int n) {
    long first = 1, second = 2, third = 3;
    void step(void) { first += second, second += third, third += first; }
    for (int i = 0; i < n; i++) step(), third++;
    return first + second + third;
}

int main(int count, char **arguments) {
    SHOW(function_pointers());
    SHOW(at_start_up());
    SHOW(switch_table(3000));
    SHOW(computed_goto("0110012"));
    SHOW(varargs(20, 1, 2., 3, 4., 5, 6., 7, 8., 9, 1., 2, 3., 4, 5., 6, 7., 8, 9., 1, 2.));
    SHOW(stack_arguments());
    SHOW(long_jumps());
    SHOW(run_time_frames(9));
    SHOW(pieces(0x123456789abc));
    SHOW(recursion(18));
    SHOW(threads());
    SHOW(interruptions());
    SHOW(faults());
    SHOW(coroutines());
    SHOW(nested(9));
    return strlen(arguments[count - 1]);
}
