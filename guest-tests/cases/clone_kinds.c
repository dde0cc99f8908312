/* clone and clone3 make children that share what their flags say, and report
   them where asked. clone3 may instead be absent, which its users allow for. */
#include "case.h"
#include <linux/sched.h>
#include <sched.h>
#include <sys/syscall.h>

#define STACK_PAGES 16

static volatile int written;
static volatile pid_t child_tid;

static int child_main(void *value)
{
    written = (long)value;
    return 7;
}

static void check_clone(const char *name, int flags, int shares_memory)
{
    pid_t parent_tid = 0;
    written = 0;
    child_tid = -1;
    char *top = map_pages(NULL, STACK_PAGES, RW) + STACK_PAGES * PAGE;
    flags |= CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    pid_t child = clone(child_main, top, flags, (void *)5, &parent_tid, NULL, &child_tid);
    EXPECT(child > 0 && parent_tid == child, "%s: clone gave %d and stored %d", name, child, parent_tid);
    int status = wait_status(child);
    EXPECT(status == 7 << 8, "%s: the wait status is %#x", name, status);
    EXPECT(written == (shares_memory ? 5 : 0), "%s: the parent reads %d", name, written);
    EXPECT(child_tid == (shares_memory ? 0 : -1), "%s: the child's id reads %d", name, child_tid);
}

static void check_clone3(void)
{
    int pidfd = -1;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | CLONE_CHILD_SETTID,
        .pidfd = (uintptr_t)&pidfd,
        .child_tid = (uintptr_t)&child_tid,
        .exit_signal = SIGCHLD,
    };
    long child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0)
        _exit(child_tid == getpid() ? 7 : 1);
    if (child < 0) {
        EXPECT(errno == ENOSYS, "clone3: %m");
        return;
    }
    siginfo_t info;
    EXPECT(!waitid(P_PIDFD, pidfd, &info, WEXITED) && info.si_pid == child && info.si_status == 7,
           "clone3's child did not see its id, or its pidfd does not work");
    EXPECT(syscall(SYS_clone3, &arguments, 8) < 0 && errno == EINVAL, "a short structure did not give EINVAL");
    EXPECT(syscall(SYS_clone3, 16, sizeof arguments) < 0 && errno == EFAULT, "a bad pointer did not give EFAULT");
}

int main(void)
{
    check_clone("like fork", SIGCHLD, 0);
    check_clone("with no exit signal", 0, 0);
    check_clone("like vfork", CLONE_VM | CLONE_VFORK | SIGCHLD, 1);
    check_clone("sharing memory only", CLONE_VM | SIGCHLD, 1);
    check_clone3();
    return verdict();
}
