/* sigaltstack reports the program's own setting, refuses bad ones, and honours SS_AUTODISARM. */
#include "case.h"
#include <pthread.h>

#define SS_AUTODISARM (1u << 31)

static char area[1 << 17];
static volatile struct {
    int on_area, flags, change_error, frame_flags;
    char *depth, *nested_depth;
} seen;

static int current_flags(void)
{
    stack_t stack = {.ss_flags = -1};
    sigaltstack(NULL, &stack);
    return stack.ss_flags;
}

/* Gives the error number. */
static int set_stack(size_t size, int flags)
{
    return sigaltstack(&(stack_t){.ss_sp = area, .ss_size = size, .ss_flags = flags}, NULL) ? errno : 0;
}

static void on_nested(int number, siginfo_t *info, void *context)
{
    seen.nested_depth = __builtin_frame_address(0);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    seen.depth = __builtin_frame_address(0);
    seen.on_area = seen.depth > area && seen.depth < area + sizeof area;
    seen.flags = current_flags();
    seen.frame_flags = ((ucontext_t *)context)->uc_stack.ss_flags;
    seen.change_error = set_stack(0, SS_DISABLE);
    raise(SIGUSR2);
}

static void *thread_main(void *unused)
{
    EXPECT(current_flags() == SS_DISABLE, "a new thread has an alternate stack");
    return NULL;
}

static void child_main(void)
{
    EXPECT(current_flags() == 0, "a forked child has lost the alternate stack");
}

int main(void)
{
    EXPECT(current_flags() == SS_DISABLE, "the program starts with an alternate stack");
    EXPECT(set_stack(100, 0) == ENOMEM, "a tiny stack did not give ENOMEM");
    EXPECT(set_stack(sizeof area, 0x40) == EINVAL, "an unknown flag did not give EINVAL");
    handle(SIGUSR1, on_signal, SA_ONSTACK);
    handle(SIGUSR2, on_nested, SA_ONSTACK);
    raise(SIGUSR1);
    EXPECT(!seen.on_area && seen.flags == SS_DISABLE, "SA_ONSTACK without a stack gave flags %#x", seen.flags);

    EXPECT(!set_stack(sizeof area, 0) && current_flags() == 0, "setting the stack failed");
    raise(SIGUSR1);
    EXPECT(seen.on_area && seen.flags == SS_ONSTACK, "on the stack, the flags are %#x", seen.flags);
    EXPECT(seen.frame_flags == 0, "uc_stack has flags %#x", seen.frame_flags);
    EXPECT(seen.change_error == EPERM, "changing the stack in use gave %d, want EPERM", seen.change_error);
    EXPECT(seen.nested_depth > area && seen.nested_depth < seen.depth, "a nested handler is not below the first");

    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
    EXPECT(in_child(child_main) == 0, "the child failed");

    EXPECT(!set_stack(sizeof area, SS_AUTODISARM), "SS_AUTODISARM was refused");
    raise(SIGUSR1);
    EXPECT(seen.on_area && seen.flags == SS_DISABLE, "once disarmed, the flags are %#x", seen.flags);
    EXPECT(seen.change_error == 0, "changing a disarmed stack gave %d", seen.change_error);
    EXPECT(current_flags() == (int)SS_AUTODISARM, "after the handler, the flags are %#x", current_flags());

    set_stack(sizeof area, 0);
    handle(SIGUSR1, on_signal, 0);
    raise(SIGUSR1);
    EXPECT(!seen.on_area && seen.flags == 0, "a handler without SA_ONSTACK moved, or saw flags %#x", seen.flags);
    return verdict();
}
