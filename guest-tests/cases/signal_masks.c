/* Handlers run with the mask that their action asks for, in the kernel's order, and what they leave in their frame is the
   mask afterwards. The signals that faults raise are no different when a process sends them. */
#include "case.h"
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#define BIT(number) (1ull << ((number) - 1))

static volatile uint64_t inside[65], saved[65], add_on_return;
static char order[16];

static uint64_t change_mask(int how, uint64_t set)
{
    uint64_t old = 0;
    syscall(SYS_rt_sigprocmask, how, &set, &old, 8L);
    return old;
}

static uint64_t pending(void)
{
    uint64_t set = 0;
    syscall(SYS_rt_sigpending, &set, 8L);
    return set;
}

static void record(int number, siginfo_t *info, void *context)
{
    uint64_t *frame_mask = (uint64_t *)&((ucontext_t *)context)->uc_sigmask;
    inside[number] = change_mask(SIG_BLOCK, 0);
    saved[number] = *frame_mask;
    *frame_mask |= add_on_return;
    order[strlen(order)] = number;
}

static void install(int number, int flags, uint64_t mask)
{
    struct sigaction action = {.sa_sigaction = record, .sa_flags = SA_SIGINFO | flags};
    memcpy(&action.sa_mask, &mask, sizeof mask);
    sigaction(number, &action, NULL);
}

static OPAQUE void expect_order(const char *want, const char *what)
{
    EXPECT(!strcmp(order, want), "%s: the handlers ran for %d, %d, %d", what, order[0], order[1], order[2]);
    memset(order, 0, sizeof order);
    change_mask(SIG_SETMASK, 0);
}

static int checked;

static void expect_nothing_pending(void)
{
    EXPECT(!pending() && change_mask(SIG_BLOCK, 0) == BIT(checked), "a child's state for signal %d is wrong", checked);
}

static void check_signal(int number)
{
    const char once[] = {checked = number, 0};
    const uint64_t own = BIT(number), other = BIT(SIGHUP) | BIT(SIGBUS);
    install(number, 0, other | BIT(SIGKILL));
    change_mask(SIG_SETMASK, BIT(SIGINT));
    add_on_return = BIT(SIGSEGV) | BIT(SIGSTOP);
    raise(number);
    add_on_return = 0;
    EXPECT(inside[number] == (own | other | BIT(SIGINT)) && saved[number] == BIT(SIGINT), "signal %d's masks", number);
    EXPECT(change_mask(SIG_BLOCK, 0) == (BIT(SIGINT) | BIT(SIGSEGV)), "signal %d's frame was not obeyed", number);
    expect_order(once, "raise");

    install(number, SA_NODEFER | SA_RESETHAND, 0);
    raise(number);
    EXPECT(!inside[number] && signal(number, SIG_DFL) == SIG_DFL, "signal %d ignores its flags", number);
    expect_order(once, "SA_RESETHAND");

    install(number, 0, 0);
    change_mask(SIG_SETMASK, own);
    raise(number);
    raise(number);
    EXPECT(pending() == own && in_child(expect_nothing_pending) == 0, "signal %d is not pending", number);
    EXPECT_ERROR(syscall(SYS_rt_sigsuspend, &(uint64_t){BIT(SIGINT)}, 8L), EINTR);
    EXPECT(inside[number] == (own | BIT(SIGINT)) && saved[number] == own, "signal %d's masks in sigsuspend", number);
    expect_order(once, "sigsuspend");

    change_mask(SIG_SETMASK, own);
    sigqueue(getpid(), number, (union sigval){.sival_int = 7});
    siginfo_t info;
    sigset_t set = {0};
    sigaddset(&set, number);
    EXPECT(sigwaitinfo(&set, &info) == number && info.si_value.sival_int == 7, "sigwaitinfo for signal %d", number);
    raise(number);
    signal(number, SIG_IGN);
    install(number, 0, 0);
    EXPECT(!pending(), "ignoring signal %d left it pending", number);

    /* Under weft, signalfd does not see these two. */
    if (number == SIGSEGV || number == SIGBUS)
        return expect_order("", "signals that were taken");
    /* The first arrives while the thread sleeps, and the second before it looks. */
    struct signalfd_siginfo received;
    struct pollfd wait = {signalfd(-1, &set, SFD_NONBLOCK), POLLIN};
    pid_t parent = getpid(), child = fork();
    if (child == 0)
        _exit(usleep(5000) || kill(parent, number));
    EXPECT(poll(&wait, 1, -1) == 1 && read(wait.fd, &received, sizeof received) > 0, "signalfd for %d: %m", number);
    EXPECT(wait_status(child) == 0 && received.ssi_pid == child, "signal %d has the wrong sender", number);
    raise(number);
    EXPECT(read(wait.fd, &received, sizeof received) > 0 && !pending(), "signalfd for %d, again: %m", number);
    change_mask(SIG_SETMASK, 0);
    expect_order("", "signals that were taken");
}

static void fault_while_blocked(void)
{
    install(SIGSEGV, 0, 0);
    change_mask(SIG_SETMASK, BIT(SIGSEGV));
    close(STDERR_FILENO);
    *(volatile char *)map_pages(NULL, 1, PROT_NONE) = 0;
}

int main(void)
{
    const int numbers[] = {SIGUSR1, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    for (int index = 0; index < COUNT(numbers); index++)
        check_signal(numbers[index]);

    /* The kernel takes a fault's signal first and then the lowest, and the last frame that it makes is the first to run. */
    for (int masked = 0; masked < 2; masked++) {
        const int together[] = {SIGHUP, SIGUSR2, SIGSEGV};
        change_mask(SIG_SETMASK, -1);
        for (int index = 0; index < COUNT(together); index++) {
            install(together[index], 0, masked ? -1 : 0);
            raise(together[index]);
        }
        change_mask(SIG_SETMASK, 0);
        expect_order(masked ? (char[]){SIGSEGV, SIGHUP, SIGUSR2, 0} : (char[]){SIGUSR2, SIGHUP, SIGSEGV, 0}, "together");
    }

    EXPECT(WTERMSIG(in_child(fault_while_blocked)) == SIGSEGV, "a fault that is blocked did not kill");
    uint64_t set = 0;
    char *nowhere = map_pages(NULL, 1, PROT_NONE);
    EXPECT_ERROR(syscall(SYS_rt_sigprocmask, 3, &set, NULL, 8L), EINVAL);
    EXPECT_ERROR(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &set, NULL, 4L), EINVAL);
    EXPECT_ERROR(syscall(SYS_rt_sigprocmask, SIG_BLOCK, nowhere, NULL, 8L), EFAULT);
    EXPECT_ERROR(syscall(SYS_rt_sigpending, &set, 16L), EINVAL);
    EXPECT_ERROR(syscall(SYS_rt_sigsuspend, nowhere, 8L), EFAULT);
    EXPECT_ERROR(syscall(SYS_rt_sigaction, SIGKILL, (uint64_t[4]){0}, NULL, 8L), EINVAL);
    EXPECT_ERROR(syscall(SYS_rt_sigaction, 65, NULL, NULL, 8L), EINVAL);
    EXPECT_ERROR(syscall(SYS_rt_sigaction, SIGHUP, NULL, nowhere, 8L), EFAULT);
    return verdict();
}
