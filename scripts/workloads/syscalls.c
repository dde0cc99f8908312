/* Cheap system calls back to back, so that the way in and out of the kernel is most of the time. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void) {
    int ends[2];
    if (pipe(ends)) return 1;
    long total = 0;
    for (int i = 0; i < 150000; i++) {
        char message[64] = {i};
        struct stat status;
        sigset_t mask;
        total += write(ends[1], message, sizeof message) + read(ends[0], message, sizeof message) + message[0] % 2u;
        total += getppid() > 0;
        total += !fstat(ends[0], &status) + !sigprocmask(SIG_BLOCK, NULL, &mask);
        if (i % 8) continue;
        total += !close(open("/dev/null", O_RDONLY));
        char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        total += !munmap(page, 4096);
    }
    printf("%ld\n", total);
}
