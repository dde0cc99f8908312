/* What every case shares. A case checks itself: it prints "ok" and exits 0,
   or prints what was wrong and exits 1. Include this header first. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)
#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

/* Enough repetitions for any engine to treat code as hot. */
#define HOT 20000

/* Keeps the compiler from inlining a function or assuming anything about it. */
#define OPAQUE __attribute__((noipa))
/* Declares labels of a file's own assembly. */
#define LABEL extern __attribute__((visibility("hidden"))) char

static volatile int bad;

/* Only the first few failures are shown, since a check in a loop may fail every time. */
#define EXPECT(condition, ...) do { \
    if (!(condition) && bad++ < 10) { \
        printf(__VA_ARGS__); \
        puts(""); \
        fflush(stdout); \
    } \
} while (0)

/* The call must give -1 with this error. */
#define EXPECT_ERROR(call, error) do { \
    long result = (long)(call); \
    int got = result == -1 ? errno : 0; \
    EXPECT(got == error, "%s gave \"%s\", want %s", #call, strerror(got), #error); \
} while (0)

static inline int verdict(void)
{
    if (!bad)
        puts("ok");
    return bad != 0;
}

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags)
{
    sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL);
}

static inline void use_alternate_stack(void)
{
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
}

#if defined __aarch64__
#define SAVED_PC(context) ((ucontext_t *)(context))->uc_mcontext.pc
#else
#define SAVED(context, name) ((ucontext_t *)(context))->uc_mcontext.gregs[name]
#if defined __i386__
#define SAVED_PC(context) SAVED(context, REG_EIP)
#else
#define SAVED_PC(context) SAVED(context, REG_RIP)
#endif
#endif

static inline char *saved_pc(void *context)
{
    return (char *)SAVED_PC(context);
}

/* Fresh private pages, exactly at `address` unless that is null. */
static inline char *map_pages(void *address, int count, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    char *pages = mmap(address, (size_t)count * PAGE, protection, flags, -1, 0);
    EXPECT(pages != MAP_FAILED, "mmap: %m");
    return pages;
}

static inline int wait_status(pid_t child)
{
    int status = -1;
    waitpid(child, &status, __WALL);
    return status;
}

/* Runs `body` in a child process and gives its wait status. */
static inline int in_child(void (*body)(void))
{
    pid_t child = fork();
    if (child == 0) {
        bad = 0;
        body();
        _exit(bad != 0);
    }
    return wait_status(child);
}
