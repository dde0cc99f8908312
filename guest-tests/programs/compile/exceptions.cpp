// Exceptions that pass through rewritten frames. Remarks are marked as in escapes.c.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

static long destroyed;
struct Guard {
    ~Guard() { destroyed++; }
};

__attribute__((noipa)) static long check(long n) {
    if (n % 4 == 3) throw std::runtime_error("three");
    return n;
}

__attribute__((noipa)) static long grown(long n) {
    long *cell = (long *)malloc(16); // malloc(16) does not escape: moved to the frame
    cell[0] = n, cell[1] = 2 * n;
    n = check(n);
    n += cell[0] + cell[1];
    free(cell);
    return n;
}

__attribute__((noipa)) static long guarded(long n) {
    Guard guard;
    long sum = 0; // sum does not escape: kept in a register
    for (int i = 0; i < 50; i++) sum += i ^ n;
    return sum += grown(n), sum;
}

__attribute__((noipa)) static long catching(int rounds) {
    long total = 0; // total does not escape: stays in memory, as it may be read when an exception passes
    for (int i = 0; i < rounds; i++) {
        try {
            total += 7;
            total += guarded(i);
        } catch (const std::exception &error) {
            total = total * 2 + error.what()[0];
        }
    }
    return total;
}

// With -fnon-call-exceptions, one that starts at a load.
__attribute__((noipa)) static long faulting(long *volatile nowhere) {
    long steps = 0, sum = 0;
    try {
        for (int i = 0; i < 9; i++) steps++, sum += i < 5 ? i : *nowhere;
    } catch (int number) {
        return steps * 1000 + sum * 100 + number;
    }
    return 0;
}

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int number) { throw number; };
    sigaction(SIGSEGV, &action, nullptr);
    long total = catching(10);
    printf("%ld %ld %ld\n", total, destroyed, faulting(nullptr));
}
