/* Calls `work` the same way in the threads, processes and programs that the first argument names. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static int rounds = 1000;

__attribute__((noipa)) unsigned mix(unsigned value)
{
    return value & 1 ? value * 3 + 1 : value / 2 + 77; /* always */
}

__attribute__((noipa)) void *work(void *unused)
{
    unsigned value = 27;
    for (int round = 0; round < rounds; round++)
        value = mix(value);
    return (void *)(long)value;
}

__attribute__((noipa)) void after_exec(void)
{
    puts("executed"); /* after exec */
}

static void ignore(int signal)
{
}

int main(int count, char **arguments)
{
    const char *mode = arguments[1];
    if (count > 2)
        rounds = atoi(arguments[2]);
    if (!strcmp(mode, "signals")) {
        signal(SIGALRM, ignore);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
    }
    work(0);
    if (!strcmp(mode, "threads") || !strcmp(mode, "all")) {
        pthread_t threads[3];
        for (int index = 0; index < 3; index++)
            pthread_create(&threads[index], 0, work, 0);
        for (int index = 0; index < 3; index++)
            pthread_join(threads[index], 0);
    }
    if (!strcmp(mode, "all")) {
        if (fork() == 0) {
            work(0); /* in the child */
            _exit(0);
        }
        wait(0);
    }
    if (!strcmp(mode, "exec") || !strcmp(mode, "all"))
        execl(arguments[0], arguments[0], "executed", arguments[2], (char *)0);
    if (!strcmp(mode, "executed"))
        after_exec();
    if (!strcmp(mode, "abort"))
        abort(); /* on abort */
    pid_t parent = getpid();
    if (!strcmp(mode, "orphan") && fork() == 0) {
        while (getppid() == parent)
            usleep(1000);
        work(0);
    }
    if (!strcmp(mode, "crash")) {
        volatile int *volatile nowhere = (int *)16;
        *nowhere = 1; /* at the crash */
        rounds = 5; /* after the crash */
    }
    return 0;
}
