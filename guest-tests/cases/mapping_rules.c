/* The mapping calls refuse what the kernel refuses, and what they change shows in /proc/self/maps, in which code can
   run, and in a child. */
#include "code.h"
#include "files.h"
#include <setjmp.h>
#include <sys/syscall.h>

enum { SYS_seal = 462 };

static sigjmp_buf recovery;

static void on_fault(int number, siginfo_t *info, void *context)
{
    siglongjmp(recovery, number);
}

/* The signal that a call of `code` raises, or zero. */
static int call_raises(char *code)
{
    int number = sigsetjmp(recovery, 1);
    if (!number)
        ((int (*)(void))code)();
    return number;
}

static void expect_line(char *start, int pages, const char *permissions)
{
    char line[512], want[64];
    int found = 0;
    sprintf(want, "%08lx-%08lx %s", (long)start, (long)start + pages * PAGE, permissions);
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        found |= !strncmp(line, want, strlen(want));
    fclose(maps);
    EXPECT(found, "/proc/self/maps has no line %s", want);
}

static void check_errors(void)
{
    const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    char *pages = map_pages(NULL, 3, RWX), *hole = pages + PAGE;
    rewrite_and_call(pages, 1, 2 * HOT);
    create_text("file", 0600, "text");
    int reader = open("file", O_RDONLY), writer = open("file", O_WRONLY);
    EXPECT_ERROR(mmap(NULL, 0, RW, anonymous, -1, 0), EINVAL);
    EXPECT_ERROR(mmap(NULL, -PAGE, RW, anonymous, -1, 0), ENOMEM);
    EXPECT_ERROR(mmap(NULL, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
    EXPECT_ERROR(mmap(pages + 1, PAGE, RW, anonymous | MAP_FIXED, -1, 0), EINVAL);
    EXPECT_ERROR(mmap(pages, PAGE, RX, MAP_PRIVATE | MAP_FIXED, 99, 0), EBADF);
    EXPECT_ERROR(mmap(pages, PAGE, RX, MAP_PRIVATE | MAP_FIXED, writer, 0), EACCES);
    EXPECT_ERROR(mmap(pages, PAGE, RW, MAP_SHARED | MAP_FIXED, reader, 0), EACCES);
    EXPECT_ERROR(mprotect(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0), PAGE, RW), EACCES);
    munmap(hole, PAGE);
    EXPECT_ERROR(munmap(pages + 1, PAGE), EINVAL);
    EXPECT_ERROR(munmap(pages, 0), EINVAL);
    EXPECT_ERROR(munmap(pages, -PAGE), EINVAL);
    EXPECT_ERROR(mprotect(pages + 1, PAGE, RW), EINVAL);
    EXPECT_ERROR(mprotect(pages, PAGE, 0x4000), EINVAL);
    EXPECT_ERROR(mprotect(hole, PAGE, RW), ENOMEM);
    EXPECT_ERROR(mremap(hole, PAGE, PAGE, MREMAP_MAYMOVE), EFAULT);
    EXPECT_ERROR(mremap(pages, PAGE, 3 * PAGE, 0), ENOMEM);
    EXPECT_ERROR(mremap(pages, PAGE, PAGE, MREMAP_FIXED, hole), EINVAL);
    EXPECT_ERROR(madvise(pages, PAGE, 9999), EINVAL);
    EXPECT_ERROR(madvise(hole, PAGE, MADV_DONTNEED), ENOMEM);
    EXPECT_ERROR(msync(pages, 3 * PAGE, MS_SYNC), ENOMEM);
    EXPECT_ERROR(mincore(hole, PAGE, (unsigned char[1]){0}), ENOMEM);
    EXPECT(!mprotect(pages, 0, PROT_NONE), "an empty mprotect: %m");
    expect_calls(pages, 2 * HOT, 1, "calls that failed");
    rewrite_and_call(pages, 2, 1);

    /* The pages before a hole do change. */
    EXPECT_ERROR(mprotect(pages, 3 * PAGE, RW), ENOMEM);
    EXPECT(call_raises(pages) == SIGSEGV, "code runs after it lost the right to");
    rewrite_and_call(pages + 2 * PAGE, 3, 1);
}

static void check_maps(void)
{
    char *pages = map_pages(NULL, 9, PROT_NONE) + PAGE;
    mprotect(pages, 3 * PAGE, RWX);
    mprotect(pages + 3 * PAGE, PAGE, RW);
    mprotect(pages + 4 * PAGE, PAGE, PROT_READ);
    mprotect(pages + 5 * PAGE, PAGE, RX);
    mprotect(pages + 6 * PAGE, PAGE, PROT_READ);
    rewrite_and_call(pages + PAGE, 1, 4 * HOT);
    expect_line(pages, 3, "rwxp");
    expect_line(pages + 3 * PAGE, 1, "rw-p");
    expect_line(pages + 4 * PAGE, 1, "r--p");
    expect_line(pages + 5 * PAGE, 1, "r-xp");
    expect_line(pages + 6 * PAGE, 1, "r--p");
}

/* Linux 6.17 was the first to move several mappings at once. */
static void check_moving_several(void)
{
    char *from = map_pages(NULL, 2, RWX), *to = map_pages(NULL, 2, PROT_NONE);
    write_function(from, 1);
    write_function(from + PAGE, 2);
    mprotect(from, PAGE, PROT_READ);
    if (mremap(from, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) != to) {
        EXPECT(errno == EFAULT, "mremap: %m");
        return;
    }
    EXPECT(call_raises(to) == SIGSEGV && call_raises(to + PAGE) == 0, "the mappings lost their protections");
}

/* Linux 6.10 was the first to seal mappings, and only 64-bit programs can. */
static void check_sealing(void)
{
    char *page = map_pages(NULL, 1, RWX);
    rewrite_and_call(page, 1, 4 * HOT);
    if (syscall(SYS_seal, page, (size_t)PAGE, 0L) == 0)
        EXPECT_ERROR(munmap(page, PAGE), EPERM);
    rewrite_and_call(page, 2, 4 * HOT);
}

static char *left_out, *wiped;

static void look_after_fork(void)
{
    EXPECT(call_raises(left_out) == SIGSEGV, "code that was left out of the child runs in it");
    /* Zeros are no instruction on AArch64, and on x86 they run off the end of the page if they get that far. */
    EXPECT(call_raises(wiped) != 0, "code that was wiped in the child runs in it");
}

static void check_fork(void)
{
    left_out = map_pages(NULL, 1, RW);
    wiped = map_pages(map_pages(NULL, 2, PROT_NONE), 1, RW);
    for (int index = 0; index < 2; index++) {
        char *page = index ? wiped : left_out;
        write_function(page, 1);
        mprotect(page, PAGE, RX);
        expect_calls(page, HOT, 1, "mprotect");
        EXPECT(!madvise(page, PAGE, index ? MADV_WIPEONFORK : MADV_DONTFORK), "madvise: %m");
    }
    EXPECT(in_child(look_after_fork) == 0, "the child failed");
}

static int is_resident(char *page)
{
    unsigned char state = 0;
    return !mincore(page, PAGE, &state) && state & 1;
}

/* A small program fits the 8 MB that any user may lock. */
static void lock_everything(void)
{
    char *before = map_pages(NULL, 1, RW);
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 << 20, 8 << 20});
    syscall(SYS_capset, (uint32_t[]){0x20080522, 0}, (uint32_t[6]){0});
    EXPECT_ERROR(mlockall(0), EINVAL);
    EXPECT(!mlockall(MCL_CURRENT | MCL_FUTURE), "mlockall: %m");
    EXPECT(is_resident(before) && is_resident(map_pages(NULL, 1, RW)), "locked pages are not in memory");
    EXPECT_ERROR(mmap(NULL, 16 << 20, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EAGAIN);
    EXPECT(!munlockall() && !is_resident(map_pages(NULL, 1, RW)), "new pages are still locked");
    map_pages(NULL, 4096, RW);
    EXPECT_ERROR(mlockall(MCL_CURRENT), ENOMEM);
}

int main(void)
{
    handle(SIGSEGV, on_fault, 0);
    handle(SIGILL, on_fault, 0);
    EXPECT(in_child(lock_everything) == 0, "locking failed");
    check_errors();
    check_maps();
    check_moving_several();
    check_sealing();
    check_fork();
    return verdict();
}
