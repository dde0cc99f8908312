/* /proc/PID/cmdline is a live view of the argv strings: it holds nothing else,
   follows in-place edits, and reads the same from another process. */
#include "case.h"
#include <fcntl.h>

static int shows_argv(const char *path, char **argv)
{
    static char text[1 << 16];
    int fd = open(path, O_RDONLY);
    ssize_t size = read(fd, text, sizeof text - 1), at = 0;
    close(fd);
    for (; *argv; argv++) {
        if (at >= size || strcmp(text + at, *argv))
            return 0;
        at += strlen(*argv) + 1;
    }
    return at == size;
}

int main(int argc, char **argv)
{
    EXPECT(shows_argv("/proc/self/cmdline", argv), "cmdline differs from argv at start");
    memset(argv[0], 'z', strlen(argv[0]));
    EXPECT(shows_argv("/proc/self/cmdline", argv), "cmdline misses an edit of argv[0]");

    char path[64];
    snprintf(path, sizeof path, "/proc/%d/cmdline", getpid());
    int status = -1;
    pid_t pid = fork();
    if (pid == 0)
        _exit(!shows_argv(path, argv));
    waitpid(pid, &status, 0);
    EXPECT(status == 0, "another process sees a different cmdline");
    return verdict();
}
