/* Makes system calls whose lines under -strace are known. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void ignore(int number)
{
}

int main(void)
{
    int ends[2], status;
    char text[64];
    close_range(3, ~0u, 0);
    openat(AT_FDCWD, "/absent/\"\033[2J\n\xff", O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    openat(AT_FDCWD, (char *)8, O_WRONLY | O_CREAT, 0640);
    pipe2(ends, O_CLOEXEC);
    writev(ends[1], (struct iovec[]){{"one", 3}, {"0123456789012345678901234567890123456789", 40}}, 2);
    ioctl(ends[0], FIONREAD, &status);
    read(ends[0], text, 5);
    syscall(SYS_pread64, ends[0], NULL, 0, 0, 0);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    ppoll(&(struct pollfd){ends[1], POLLIN | POLLPRI}, 1, &(struct timespec){0, 7}, NULL);
    connect(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), &(struct sockaddr_un){AF_UNIX, "/absent"}, 20);
    mmap(NULL, 0, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigprocmask(SIG_BLOCK, &(sigset_t){1 << (SIGHUP - 1) | 1 << (SIGCHLD - 1)}, NULL);
    signal(SIGUSR1, ignore);
    raise(SIGUSR1);
    syscall(999);
    if (fork() == 0)
        execl("/bin/sh", "sh", "-c", "exit 3", NULL);
    wait(&status);
    return 4;
}
