/* fork is safe while other threads map memory, open files and start threads:
   the child can do all three itself and exits normally. */
#include "case.h"
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_int stop;

static void *nothing(void *arg)
{
    return arg;
}

static int use_kernel(void)
{
    pthread_t thread;
    void *area = mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mprotect(area, 1 << 16, PROT_READ | PROT_EXEC) || munmap(area, 1 << 16) ||
           close(open("/dev/null", O_RDONLY)) || pthread_create(&thread, NULL, nothing, NULL) ||
           pthread_join(thread, NULL);
}

static void *churn(void *arg)
{
    while (!stop)
        use_kernel();
    return arg;
}

/* Returns the wait status, or -1 after killing a child that seems stuck. */
static int reap(pid_t pid)
{
    int status;
    for (int tries = 0; tries < 5000; tries++, usleep(500))
        if (waitpid(pid, &status, WNOHANG) == pid)
            return status;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return -1;
}

int main(void)
{
    pthread_t workers[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&workers[i], NULL, churn, NULL);
    for (int round = 0; round < 40 && !bad; round++) {
        pid_t pid = fork();
        if (pid == 0)
            _exit(use_kernel());
        EXPECT(pid > 0, "fork: %m");
        int status = pid > 0 ? reap(pid) : 0;
        EXPECT(status != -1, "child %d hung", round);
        EXPECT(status <= 0, "child %d ended with wait status %#x", round, status);
    }
    stop = 1;
    for (int i = 0; i < 2; i++)
        pthread_join(workers[i], NULL);
    return verdict();
}
