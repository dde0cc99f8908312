/* The calls that i386 has kept beside their successors, which today's C
   library no longer makes, and those with 64-bit time. */
#include "case.h"
#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>

#define FAILS(call, error) ((call) == -1 && errno == (error))

static void status(void)
{
    int file = memfd_create("sized", 0);
    struct { uint32_t device, inode; uint16_t mode, links, user, group; uint32_t special, size, rest[10], after; } narrow;
    struct stat64 wide;
    struct { uint32_t words[16], after; } system = {.after = 7};
    struct flock lock = {.l_type = F_WRLCK, .l_start = 3, .l_len = -2};
    narrow.after = 7;
    EXPECT(!syscall(SYS_ftruncate, file, 1234) && !syscall(SYS_fstat, file, &narrow), "fstat: %m");
    EXPECT(narrow.size == 1234 && S_ISREG(narrow.mode) && narrow.after == 7, "struct stat");
    EXPECT(!syscall(SYS_fstatfs, file, &system) && system.words[9] == 255 && system.after == 7, "struct statfs");
    EXPECT(FAILS(syscall(SYS_fstatfs64, file, 80, &wide), EINVAL), "fstatfs64 with a wrong size: %m");
    EXPECT(syscall(SYS_lseek, file, -4, SEEK_END) == 1230, "lseek: %m");
    EXPECT(!syscall(SYS_fcntl, file, F_SETLK, &lock), "F_SETLK: %m");
    struct flock64 found = {.l_type = F_RDLCK};
    EXPECT(!syscall(SYS_fcntl64, file, F_OFD_GETLK, &found) && found.l_start == 1 && found.l_len == 2, "the lock");
    EXPECT(!syscall(SYS_ftruncate64, file, 5, 1) && FAILS(syscall(SYS_fstat, file, &narrow), EOVERFLOW), "large: %m");
    EXPECT(!syscall(SYS_fstat64, file, &wide) && wide.st_size == (1LL << 32) + 5, "fstat64: %m");

    char *page = (char *)syscall(SYS_mmap, (long[]){0, PAGE, RW, MAP_SHARED, file, PAGE});
    char *again = (char *)syscall(SYS_mmap2, 0, PAGE, RW, MAP_SHARED, file, 1);
    *page = 3;
    EXPECT(*again == 3, "mmap and mmap2 disagree");
}

/* Each format lists a folder whole, even through a buffer for one entry. */
static void folders(void)
{
    int counts[3] = {0}, folder = open("/usr/include", O_RDONLY | O_DIRECTORY);
    char buffer[300];
    for (long length; (length = syscall(SYS_getdents64, folder, buffer, sizeof buffer)) > 0;)
        for (char *entry = buffer; entry < buffer + length; entry += *(uint16_t *)(entry + 16))
            counts[0] += strlen(entry + 19) + entry[18];
    lseek(folder, 0, SEEK_SET);
    for (long length; (length = syscall(SYS_getdents, folder, buffer, 100)) > 0;)
        for (char *entry = buffer; entry < buffer + length; entry += *(uint16_t *)(entry + 8)) {
            counts[1] += strlen(entry + 10) + entry[*(uint16_t *)(entry + 8) - 1];
            counts[2] += strlen(entry + 10);
        }
    lseek(folder, 0, SEEK_SET);
    EXPECT(FAILS(syscall(SYS_getdents, folder, buffer, 8), EINVAL), "getdents with no room: %m");
    while (syscall(SYS_readdir, folder, buffer, 1) == 1)
        counts[2] -= *(uint16_t *)(buffer + 8);
    EXPECT(counts[0] > 100 && counts[1] == counts[0] && !counts[2], "listed %d, %d, %d", counts[0], counts[1], counts[2]);
}

static void identity(void)
{
    uint16_t ids[4] = {9, 9, 9, 9};
    uint32_t limit[2];
    struct utsname name;
    char five[6][65] = {[5] = "-"}, tiny[6][9] = {[5] = "-"};
    EXPECT(!syscall(SYS_getresuid, ids, ids + 1, ids + 2) && ids[2] == syscall(SYS_geteuid) && ids[3] == 9, "ids");
    EXPECT(!syscall(SYS_setreuid, 0xffff, 0xffff) && geteuid() == getuid(), "setreuid with no change: %m");
    EXPECT(syscall(SYS_getgroups, 0, NULL) == getgroups(0, NULL), "getgroups");
    EXPECT(!syscall(SYS_getrlimit, RLIMIT_FSIZE, limit) && limit[1] == 0x7fffffff, "getrlimit gave %x", limit[1]);
    EXPECT(!syscall(SYS_ugetrlimit, RLIMIT_FSIZE, limit) && limit[1] == 0xffffffff, "ugetrlimit gave %x", limit[1]);
    EXPECT(!syscall(SYS_setrlimit, RLIMIT_FSIZE, limit), "setrlimit: %m");
    EXPECT(!uname(&name) && !syscall(SYS_olduname, five) && !syscall(SYS_oldolduname, tiny), "uname: %m");
    EXPECT(!strcmp(five[4], name.machine) && !strncmp(tiny[2], name.release, 8) && *five[5] + *tiny[5] == 90, "names");
    int before = getpriority(PRIO_PROCESS, 0);
    EXPECT(!syscall(SYS_nice, 1) && getpriority(PRIO_PROCESS, 0) == before + (before < 19), "nice: %m");
    EXPECT(FAILS(syscall(SYS_vm86old, 0), ENOSYS) && FAILS(syscall(999), ENOSYS), "calls that do not exist: %m");
}

static volatile int received;

static void count(int number)
{
    received += number;
}

static void signals(void)
{
    uint32_t set[2] = {1 << (SIGUSR1 - 1), 7}, pending[2] = {0, 7};
    struct { void (*handler)(int); uint32_t mask, flags, restorer; } action = {count, 6, SA_RESTART}, old;
    sigset_t later = {0};
    sigaddset(&later, 40);
    sigprocmask(SIG_BLOCK, &later, NULL);
    EXPECT(syscall(SYS_signal, SIGUSR1, count) == 0 && !raise(SIGUSR1) && received == SIGUSR1, "signal: %m");
    EXPECT(!syscall(SYS_sigaction, SIGUSR1, &action, &old) && old.handler == SIG_DFL, "signal's handler stayed");
    EXPECT(!syscall(SYS_sigaction, SIGUSR1, NULL, &old) && !memcmp(&old, &action, sizeof old), "sigaction: %m");
    EXPECT(!syscall(SYS_sigprocmask, SIG_SETMASK, set, NULL) && syscall(SYS_sgetmask) == *set, "sigprocmask: %m");
    EXPECT(!sigprocmask(SIG_BLOCK, NULL, &later) && sigismember(&later, 40), "a later signal was unblocked");
    EXPECT(!raise(SIGUSR1) && !syscall(SYS_sigpending, pending) && !memcmp(pending, set, 8), "sigpending: %m");
    EXPECT(FAILS(syscall(SYS_sigsuspend, 0, 0, 0), EINTR) && received == 2 * SIGUSR1, "sigsuspend: %m");
    EXPECT(syscall(SYS_ssetmask, 0) == *set && syscall(SYS_sgetmask) == 0, "ssetmask");
}

static void multiplexed(void)
{
    int ends[2];
    char text[3] = "";
    EXPECT(!syscall(SYS_socketcall, 8, (long[]){AF_UNIX, SOCK_STREAM, 0, (long)ends}), "socketpair: %m");
    EXPECT(syscall(SYS_socketcall, 9, (long[]){ends[0], (long)"hi", 2, 0}) == 2, "send: %m");
    long set = 1 << ends[1];
    EXPECT(syscall(SYS_select, (long[]){ends[1] + 1, (long)&set, 0, 0, 0}) == 1, "select: %m");
    EXPECT(syscall(SYS_socketcall, 10, (long[]){ends[1], (long)text, 2, 0}) == 2 && !strcmp(text, "hi"), "recv: %m");
    EXPECT(FAILS(syscall(SYS_socketcall, 21, text), EINVAL) && FAILS(syscall(SYS_socketcall, 1, 8), EFAULT), "bad: %m");

    struct { int key; uint16_t ids[4], mode, sequence; int size, rest[7], after; } segment = {.after = 7};
    int id = syscall(SYS_shmget, 0, 5000, 0640);
    EXPECT(!syscall(SYS_ipc, 24, id, 2, 0, &segment), "shmctl without IPC_64: %m");
    EXPECT(segment.size == 5000 && segment.mode == 0640 && segment.after == 7, "the old shmid_ds");
    EXPECT(!syscall(SYS_shmctl, id, 0, NULL) && FAILS(syscall(SYS_ipc, 99, 0, 0, 0, 0), ENOSYS), "ipc: %m");
}

/* The upper half of the nanoseconds is padding, which may hold anything. */
static void long_time(void)
{
    int64_t now[2], junk = 0x5a5aLL << 32, times[] = {1LL << 33, junk | 5, 1LL << 32, junk | 6};
    int file = memfd_create("dated", 0), word = 0;
    struct statx status;
    EXPECT(!syscall(SYS_clock_gettime64, CLOCK_REALTIME, now) && llabs(*now - syscall(SYS_time, NULL)) < 60, "clock");
    EXPECT(!syscall(SYS_utimensat_time64, file, NULL, times, 0), "utimensat_time64: %m");
    EXPECT(!statx(file, "", AT_EMPTY_PATH, STATX_MTIME, &status) && status.stx_mtime.tv_sec == 1LL << 32, "the date");
    EXPECT(FAILS(syscall(SYS_futex_time64, &word, FUTEX_WAIT, 0, (int64_t[]){0, junk | 9}), ETIMEDOUT), "futex: %m");
    EXPECT(FAILS(syscall(SYS_futex, &word, FUTEX_WAIT, 0, (int32_t[]){0, 9}), ETIMEDOUT), "the old futex: %m");
    EXPECT(syscall(SYS_futex, &word, FUTEX_CMP_REQUEUE, 1, 1, &file, 0) == 0, "a count was taken for a time: %m");
}

int main(void)
{
    status();
    folders();
    identity();
    signals();
    multiplexed();
    long_time();
    return verdict();
}
