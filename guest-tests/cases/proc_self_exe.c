/* Every spelling of the process's "exe" link in /proc leads to the running
   program, through readlink, open and stat alike, also after a chdir. */
#include "case.h"
#include <fcntl.h>
#include <limits.h>
#include <sys/auxv.h>
#include <sys/stat.h>

static struct stat64 self;

static int is_self(const struct stat64 *st)
{
    return st->st_dev == self.st_dev && st->st_ino == self.st_ino;
}

static void check(int dir, const char *path, const char *label)
{
    char target[PATH_MAX] = "";
    struct stat64 st;
    EXPECT(readlinkat(dir, path, target, sizeof target - 1) > 0 && !stat64(target, &st) &&
           is_self(&st), "%s: readlink names another file", label);
    int fd = openat(dir, path, O_RDONLY);
    EXPECT(!fstat64(fd, &st) && is_self(&st), "%s: open gives another file", label);
    close(fd);
    EXPECT(!fstatat64(dir, path, &st, 0) && is_self(&st), "%s: stat sees another file", label);
}

int main(void)
{
    if (stat64((const char *)getauxval(AT_EXECFN), &self) || chdir("/")) {
        printf("setup: %m\n");
        return 1;
    }
    char by_pid[64];
    snprintf(by_pid, sizeof by_pid, "/proc/%d/exe", getpid());
    check(AT_FDCWD, "/proc/self/exe", "self");
    check(AT_FDCWD, by_pid, "by pid");
    check(AT_FDCWD, "/proc/thread-self/exe", "thread-self");
    check(open("/proc/self", O_RDONLY | O_DIRECTORY), "exe", "by directory fd");
    return verdict();
}
