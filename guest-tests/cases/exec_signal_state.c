/* execve keeps the mask, pending signals and ignored signals, even those that
   faults raise, and resets handlers and the alternate stack. A real fault still
   kills a program that blocks or ignores its signal. */
#include "case.h"

static const int blocked[] = {SIGSEGV, SIGTRAP, SIGUSR1}, ignored[] = {SIGBUS, SIGILL, SIGFPE, SIGPIPE};

static void on_signal(int number, siginfo_t *info, void *context)
{
    _exit(1);
}

static void fault_while_blocked(void)
{
    handle(SIGSEGV, on_signal, 0);
    *(volatile char *)map_pages(NULL, 1, PROT_NONE) = 1;
}

static void fault_while_ignored(void)
{
    *(volatile char *)mmap(NULL, PAGE, RW, MAP_SHARED, memfd_create("empty", 0), 0) = 1;
}

static int after_exec(void)
{
    sigset_t mask, pending;
    struct sigaction action;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    sigpending(&pending);
    for (int i = 0; i < COUNT(blocked); i++) {
        EXPECT(sigismember(&mask, blocked[i]), "signal %d is no longer blocked", blocked[i]);
        EXPECT(sigismember(&pending, blocked[i]), "signal %d is no longer pending", blocked[i]);
        sigaction(blocked[i], NULL, &action);
        EXPECT(action.sa_handler == SIG_DFL, "signal %d kept a handler", blocked[i]);
    }
    for (int i = 0; i < COUNT(ignored); i++) {
        EXPECT(!sigismember(&mask, ignored[i]), "signal %d became blocked", ignored[i]);
        sigaction(ignored[i], NULL, &action);
        EXPECT(action.sa_handler == SIG_IGN, "signal %d is no longer ignored", ignored[i]);
        raise(ignored[i]);
    }
    stack_t stack;
    sigaltstack(NULL, &stack);
    EXPECT(stack.ss_flags == SS_DISABLE, "the alternate stack survived");

    int status = in_child(fault_while_blocked);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV, "a blocked fault gave wait status %#x", status);
    status = in_child(fault_while_ignored);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS, "an ignored fault gave wait status %#x", status);
    return verdict();
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return after_exec();
    sigset_t mask;
    sigemptyset(&mask);
    for (int i = 0; i < COUNT(blocked); i++) {
        handle(blocked[i], on_signal, 0);
        sigaddset(&mask, blocked[i]);
        sigprocmask(SIG_SETMASK, &mask, NULL);
        raise(blocked[i]);
    }
    for (int i = 0; i < COUNT(ignored); i++)
        signal(ignored[i], SIG_IGN);
    use_alternate_stack();
    execl("/proc/self/exe", argv[0], "again", NULL);
    printf("execl: %m\n");
    return 1;
}
