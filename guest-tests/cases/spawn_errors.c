/* A vfork child runs in its parent's memory while the parent waits, which is
   how posix_spawn hands a failed exec or file action back as an error code. */
#include "case.h"
#include <fcntl.h>
#include <spawn.h>

static volatile int written_by_child;

static int spawn_missing(const posix_spawn_file_actions_t *actions)
{
    char *args[] = {"missing", NULL};
    pid_t pid;
    int err = posix_spawn(&pid, "/proc/self/missing", actions, NULL, args, environ);
    if (err == 0)
        waitpid(pid, NULL, 0);
    return err;
}

int main(void)
{
    pid_t pid = vfork();
    if (pid == 0) {
        usleep(10000);
        written_by_child = 1;
        _exit(0);
    }
    EXPECT(written_by_child, "the vfork child's store is not visible in the parent");
    waitpid(pid, NULL, 0);

    int err = spawn_missing(NULL);
    EXPECT(err == ENOENT, "spawning a missing program gave %d, want ENOENT", err);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 9, "/dev/null/x", O_RDONLY, 0);
    err = spawn_missing(&actions);
    EXPECT(err == ENOTDIR, "a failing file action gave %d, want ENOTDIR", err);
    return verdict();
}
