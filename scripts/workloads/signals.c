/* Signals that a process sends itself, and write faults that a handler repairs, as in a collector's barrier. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile long sent, faults;
static volatile char *page;

static void on_sent(int number) { sent++; }

static void on_fault(int number) {
    faults++;
    mprotect((void *)page, 4096, PROT_READ | PROT_WRITE);
}

int main(void) {
    page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGUSR1, on_sent);
    signal(SIGSEGV, on_fault);
    pid_t self = getpid();
    for (int i = 0; i < 120000; i++) {
        kill(self, SIGUSR1);
        if (i % 4) continue;
        *page = i;
        mprotect((void *)page, 4096, PROT_READ);
    }
    printf("%ld %ld\n", sent, faults);
}
