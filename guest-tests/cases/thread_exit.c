/* The end of a thread or a process hands on its robust locks and clears its id, futexes wake and move the right waiters,
   and a thread can have a descriptor table of its own. */
#include "case.h"
#include "files.h"
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>

static pthread_mutex_t *mutex;
static uint32_t words[2];

static long futex(uint32_t *word, int operation, uint32_t value, const void *other, uint32_t *second, uint32_t third)
{
    return syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value, other, second, third);
}

static void in_thread(void *(*body)(void *))
{
    pthread_t thread;
    EXPECT(!pthread_create(&thread, NULL, body, NULL) && !pthread_join(thread, NULL), "no thread");
}

static void *exit_holding_lock(void *unused)
{
    pthread_mutex_lock(mutex);
    syscall(SYS_exit, 0);
    return NULL;
}

static void be_killed_holding_lock(void)
{
    pthread_mutex_lock(mutex);
    raise(SIGKILL);
}

static void execute_holding_lock(void)
{
    pthread_mutex_lock(mutex);
    execl("/proc/self/exe", "case", "again", NULL);
}

static void expect_owner_died(const char *how)
{
    int error = pthread_mutex_trylock(mutex);
    EXPECT(error == EOWNERDEAD, "after %s, the lock gave \"%s\"", how, strerror(error));
    pthread_mutex_consistent(mutex);
    pthread_mutex_unlock(mutex);
}

static void check_robust_lock(int protocol)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    mutex = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutex_init(mutex, &attributes);
    in_thread(exit_holding_lock);
    expect_owner_died("a thread's exit");
    in_child(be_killed_holding_lock);
    expect_owner_died("SIGKILL");
    in_child(execute_holding_lock);
    expect_owner_died("execve");
}

static void *wait_on_first_word(void *unused)
{
    EXPECT(!futex(words, FUTEX_WAIT_BITSET, 0, NULL, NULL, 2), "FUTEX_WAIT_BITSET: %m");
    return NULL;
}

static void check_futexes(void)
{
    EXPECT_ERROR(futex(words, FUTEX_WAIT, 1, NULL, NULL, 0), EAGAIN);
    EXPECT_ERROR(futex(words, FUTEX_WAIT, 0, &(struct timespec){0, 1000}, NULL, 0), ETIMEDOUT);
    EXPECT_ERROR(futex(words, FUTEX_WAIT, 0, &(struct timespec){0, -1}, NULL, 0), EINVAL);
    EXPECT_ERROR(futex((uint32_t *)((char *)words + 1), FUTEX_WAKE, 1, NULL, NULL, 0), EINVAL);
    EXPECT_ERROR(futex(NULL, FUTEX_WAIT, 0, NULL, NULL, 0), EFAULT);
    pthread_t thread;
    pthread_create(&thread, NULL, wait_on_first_word, NULL);
    while (futex(words, FUTEX_CMP_REQUEUE, 0, (void *)1, words + 1, 0) == 0)
        usleep(100);
    EXPECT(futex(words, FUTEX_WAKE, 1, NULL, NULL, 0) == 0, "the waiter has not moved");
    EXPECT(futex(words + 1, FUTEX_WAKE_BITSET, 1, NULL, NULL, 1) == 0, "the wrong bits woke the waiter");
    long woken = futex(words, FUTEX_WAKE_OP, 1, (void *)1, words + 1, FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0));
    EXPECT(woken == 1 && words[1] == 5, "FUTEX_WAKE_OP woke %ld and left %u", woken, words[1]);
    pthread_join(thread, NULL);
}

static void *exit_everything(void *unused)
{
    _exit(7);
}

static void exit_from_other_thread(void)
{
    in_thread(exit_everything);
}

static void *use_own_table(void *unused)
{
    EXPECT(!unshare(CLONE_FILES) && !close_range(3, ~0u, 0), "unshare: %m");
    EXPECT(open("/proc/self/maps", O_RDONLY) == 3 && open("/proc/self/exe", O_RDONLY) == 4, "the numbers are not the lowest");
    char own[PAGE];
    strcpy(own, link_target("/proc/thread-self/fd/4"));
    EXPECT(!strcmp(own, link_target("/proc/thread-self/exe")), "the thread opened %s as its program", own);
    return NULL;
}

static void check_descriptor_tables(void)
{
    close_range(3, ~0u, 0);
    int file = open("/dev/null", O_RDONLY);
    in_thread(use_own_table);
    EXPECT(ends_with(link_target("/proc/self/fd/3"), "null") && dup(file) == 4, "another table's changes show");
    EXPECT(dup2(file, 1023) == 1023 && fcntl(file, F_DUPFD, 1016) == 1016, "high numbers are taken: %m");
    EXPECT(!close_range(4, ~0u, CLOSE_RANGE_CLOEXEC) && fcntl(1023, F_GETFD) == FD_CLOEXEC, "close_range: %m");
    EXPECT_ERROR(dup3(file, file, 0), EINVAL);
    EXPECT_ERROR(dup2(99, file), EBADF);
    EXPECT_ERROR(close_range(5, 4, 0), EINVAL);
    EXPECT_ERROR(close_range(4, 5, 1), EINVAL);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return 0;
    check_robust_lock(PTHREAD_PRIO_NONE);
    check_robust_lock(PTHREAD_PRIO_INHERIT);
    check_futexes();
    check_descriptor_tables();
    EXPECT(in_child(exit_from_other_thread) == 7 << 8, "the status is not that of the thread that exited");
    return verdict();
}
