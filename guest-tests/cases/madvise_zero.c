/* MADV_DONTNEED zeroes private anonymous pages and reverts private file pages,
   MADV_WIPEONFORK blanks a page in the child only, unknown advice is refused. */
#include "case.h"

static char *dirty_page(int flags, int fd)
{
    char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, flags, fd, 0);
    *page = 'd';
    return page;
}

static int after_discard(char *page)
{
    return madvise(page, getpagesize(), MADV_DONTNEED) ? -1 : *page;
}

int main(void)
{
    int fd = memfd_create("backing", 0), anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    dprintf(fd, "f");
    EXPECT(after_discard(dirty_page(anonymous, -1)) == 0, "an anonymous page was not zeroed");
    EXPECT(after_discard(dirty_page(MAP_PRIVATE, fd)) == 'f', "a private file page did not revert");
    EXPECT(after_discard(dirty_page(MAP_SHARED, fd)) == 'd', "a shared page lost its data");

    char *page = dirty_page(anonymous, -1);
    EXPECT(madvise(page, getpagesize(), 9999) && errno == EINVAL, "unknown advice was accepted");
    EXPECT(!madvise(page, getpagesize(), MADV_WIPEONFORK), "MADV_WIPEONFORK: %m");
    int status = -1;
    pid_t pid = fork();
    if (pid == 0)
        _exit(*page);
    waitpid(pid, &status, 0);
    EXPECT(status == 0, "the child still sees a wipe-on-fork page's data");
    EXPECT(*page == 'd', "the parent's wipe-on-fork page changed");
    return verdict();
}
