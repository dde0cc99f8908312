/* System calls can write into pages of hot code, and what they write is what runs next. */
#include "code.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

static char *hot_page(void)
{
    char *page = map_pages(NULL, 1, RWX);
    write_function(page, 1);
    expect_calls(page, HOT, 1, "the first store");
    return page;
}

static void expect_replaced(char *page, long written, const char *call)
{
    EXPECT(written == RETURN_SIZE, "%s into code: %m", call);
    publish(page);
    expect_calls(page, HOT, 2, call);
}

int main(void)
{
    char code[RETURN_SIZE], *page;
    emit_return(code, 2);
    int ends[2], file = memfd_create("code", 0);
    EXPECT(!pipe(ends) && write(ends[1], code, sizeof code) > 0 && write(file, code, sizeof code) > 0, "setup: %m");

    page = hot_page();
    expect_replaced(page, read(ends[0], page, RETURN_SIZE), "read");
    page = hot_page();
    expect_replaced(page, pread(file, page, RETURN_SIZE, 0), "pread");
    page = hot_page();
    expect_replaced(page, preadv(file, (struct iovec[]){{page, 3}, {page + 3, RETURN_SIZE - 3}}, 2, 0), "preadv");

    /* Results that land beside the code must not fail with EFAULT. */
    EXPECT(!fstat(file, (struct stat *)(hot_page() + 64)), "fstat beside code: %m");
    EXPECT(!syscall(SYS_clock_gettime, CLOCK_MONOTONIC, hot_page() + 64), "clock_gettime beside code: %m");
    EXPECT(!pipe((int *)(hot_page() + 64)), "pipe beside code: %m");
    EXPECT(!sigprocmask(SIG_BLOCK, NULL, (sigset_t *)(hot_page() + 64)), "sigprocmask beside code: %m");

    page = mmap(NULL, PAGE, RX, MAP_SHARED, file, 0);
    expect_calls(page, HOT, 2, "mapping a file");
    emit_return(code, 3);
    EXPECT(pwrite(file, code, sizeof code, 0) == sizeof code, "pwrite: %m");
    publish(page);
    expect_calls(page, 1, 3, "a write to the mapped file");
    return verdict();
}
