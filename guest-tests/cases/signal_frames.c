/* A signal frame can be unwound through, keeps the floating-point environment from its handler, and needs a stack with
   room for it. New threads and processes inherit that environment. */
#include "case.h"
#include <execinfo.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static volatile double one = 1, three = 3, zero;
static void *volatile interrupted_caller;
static volatile int is_caller_found;

static void unwind(int number, siginfo_t *info, void *context)
{
    void *frames[32];
    for (int count = backtrace(frames, COUNT(frames)); count--;)
        is_caller_found |= frames[count] == interrupted_caller;
}

static OPAQUE int be_interrupted(void)
{
    interrupted_caller = __builtin_return_address(0);
    is_caller_found = 0;
    raise(SIGUSR1);
    return is_caller_found;
}

static void note_cleanup(void *flag)
{
    *(int *)flag = 1;
}

static void *wait_for_cancellation(void *flag)
{
    pthread_cleanup_push(note_cleanup, flag);
    pause();
    pthread_cleanup_pop(0);
    return NULL;
}

static void check_unwinding(void)
{
    handle(SIGUSR1, unwind, 0);
    EXPECT(be_interrupted(), "a backtrace stops at the signal frame");
    use_alternate_stack();
    handle(SIGUSR1, unwind, SA_ONSTACK);
    EXPECT(be_interrupted(), "a backtrace stops at the alternate stack");
    signal(SIGUSR1, (void (*)(int))(void (*)(void))unwind);
    EXPECT(be_interrupted(), "a backtrace stops at the frame of a handler without SA_SIGINFO");

    pthread_t thread;
    void *result;
    int is_cleaned = 0;
    pthread_create(&thread, NULL, wait_for_cancellation, &is_cleaned);
    usleep(5000);
    pthread_cancel(thread);
    EXPECT(!pthread_join(thread, &result) && result == PTHREAD_CANCELED && is_cleaned, "the thread was not cancelled");
}

static OPAQUE int rounds_up(void)
{
    volatile double positive = one / three, negative = -one / three;
    return fegetround() == FE_UPWARD && positive > -negative;
}

static void disturb_environment(int number, siginfo_t *info, void *context)
{
#ifdef __aarch64__
    EXPECT(rounds_up(), "the handler did not inherit the rounding mode");
#else
    EXPECT(fegetround() == FE_TONEAREST && !fetestexcept(FE_ALL_EXCEPT), "the handler's environment is not fresh");
#endif
    fesetround(FE_DOWNWARD);
    feclearexcept(FE_ALL_EXCEPT);
    volatile double invalid = zero / zero;
    (void)invalid;
}

static void expect_environment(void)
{
    EXPECT(fetestexcept(FE_DIVBYZERO | FE_INVALID) == FE_DIVBYZERO && rounds_up(), "the environment has changed");
}

static void *expect_environment_in_thread(void *unused)
{
    expect_environment();
    return NULL;
}

static void check_environment(void)
{
    fesetround(FE_UPWARD);
    volatile double infinite = one / zero;
    (void)infinite;
    handle(SIGUSR1, disturb_environment, 0);
    for (int round = 0; round < 200; round++) {
        raise(SIGUSR1);
        expect_environment();
    }
    pthread_t thread;
    pthread_create(&thread, NULL, expect_environment_in_thread, NULL);
    pthread_join(thread, NULL);
    EXPECT(in_child(expect_environment) == 0, "the child's environment differs");
}

static void exit_with_code(int number, siginfo_t *info, void *context)
{
    _exit(number == SIGSEGV && info->si_code == SI_KERNEL ? 0 : 1);
}

static void have_unwritable_stack(void)
{
    sigaltstack(&(stack_t){.ss_sp = map_pages(NULL, 16, PROT_READ), .ss_size = 16 * PAGE}, NULL);
    handle(SIGUSR1, exit_with_code, SA_ONSTACK);
    handle(SIGSEGV, exit_with_code, 0);
    raise(SIGUSR1);
    _exit(2);
}

static void nest(int number, siginfo_t *info, void *context)
{
    raise(number);
}

static void overflow_alternate_stack(void)
{
    char *stack = map_pages(map_pages(NULL, 32, PROT_NONE) + 16 * PAGE, 16, RW);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = 16 * PAGE}, NULL);
    handle(SIGUSR1, nest, SA_ONSTACK | SA_NODEFER);
    close(STDERR_FILENO);
    raise(SIGUSR1);
}

/* A filter sees the host's numbers, so this is for the host's ISA. */
#ifdef __x86_64__
static void answer_for_kernel(int number, siginfo_t *info, void *context)
{
    EXPECT(info->si_call_addr == saved_pc(context) && info->si_syscall == SYS_getppid, "SIGSYS names another call");
    SAVED(context, REG_RAX) = 7;
}

static void trap_system_call(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    handle(SIGSYS, answer_for_kernel, 0);
    prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps});
    EXPECT(getppid() == 7, "the handler's answer was lost");
}
#endif

int main(void)
{
#ifdef __x86_64__
    EXPECT(in_child(trap_system_call) == 0, "a trapped system call went wrong");
#endif
    check_unwinding();
    check_environment();
    int status = in_child(have_unwritable_stack);
    EXPECT(status == 0, "a frame that cannot be written gave status %#x", status);
    status = in_child(overflow_alternate_stack);
    EXPECT(WTERMSIG(status) == SIGSEGV, "endless nesting gave status %#x", status);
    return verdict();
}
