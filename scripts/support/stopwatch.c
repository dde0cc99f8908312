/* Usage: stopwatch REPORT COMMAND...
   Runs COMMAND and writes its wall seconds and its peak resident KiB to the file REPORT.

   A child's ru_maxrss starts from the size of the process that forked it, so
   only a parent as small as this one can measure a small program. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    double start = now();
    pid_t child = vfork();
    if (child == 0) {
        execvp(argv[2], argv + 2);
        perror(argv[2]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0) {
        perror("stopwatch");
        return 2;
    }
    double seconds = now() - start;

    FILE *report = fopen(argv[1], "w");
    if (!report || fprintf(report, "%.9f %ld\n", seconds, usage.ru_maxrss) < 0 || fclose(report)) {
        perror(argv[1]);
        return 2;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
