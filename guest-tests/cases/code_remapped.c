/* Hot code is replaced by whatever replaces its page. */
#include "code.h"
#include <sys/shm.h>

static void by_protection(char *page, int version)
{
    mprotect(page, PAGE, RW);
    emit_return(page, version);
    mprotect(page, PAGE, RX);
}

static void by_mapping_over(char *page, int version)
{
    emit_return(map_pages(page, 1, RWX), version);
}

static void by_unmapping(char *page, int version)
{
    munmap(page, PAGE);
    by_mapping_over(page, version);
}

static void by_moving_in(char *page, int version)
{
    char *other = map_pages(NULL, 1, RWX);
    write_function(other, version);
    expect_calls(other, 10, version, "writing elsewhere");
    EXPECT(mremap(other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page, "mremap: %m");
}

static void by_moving_out(char *page, int version)
{
    char *other = map_pages(NULL, 2, PROT_NONE);
    by_mapping_over(page, 0);
    publish(page);
    expect_calls(page, 10, 0, "writing in place");
    EXPECT(mremap(page, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, other) == other, "mremap: %m");
    write_function(other, version);
    expect_calls(other, 10, version, "a store into moved code");
    by_mapping_over(page, version);
}

static void by_discarding(char *page, int version)
{
    char code[RETURN_SIZE];
    int file = memfd_create("code", 0);
    emit_return(code, version);
    EXPECT(write(file, code, sizeof code) == sizeof code, "write: %m");
    EXPECT(mmap(page, PAGE, RWX, MAP_PRIVATE | MAP_FIXED, file, 0) == page, "mmap: %m");
    close(file);
    write_function(page, 0);
    expect_calls(page, 10, 0, "a store into a private copy");
    madvise(page, PAGE, MADV_DONTNEED);
}

static void by_attaching(char *page, int version)
{
    int segment = shmget(IPC_PRIVATE, PAGE, 0700);
    EXPECT(shmat(segment, page, SHM_EXEC | SHM_REMAP) == page, "shmat: %m");
    shmctl(segment, IPC_RMID, NULL);
    emit_return(page, version);
}

static void check(const char *name, void (*replace)(char *page, int version))
{
    char *page = map_pages(NULL, 1, RW);
    for (int version = 1; version <= 20; version++) {
        replace(page, version);
        publish(page);
        expect_calls(page, version % 8 ? 3 : HOT, version, name);
    }
}

int main(void)
{
    check("mprotect", by_protection);
    check("mmap over it", by_mapping_over);
    check("munmap and mmap", by_unmapping);
    check("mremap onto it", by_moving_in);
    check("mremap away", by_moving_out);
    check("MADV_DONTNEED", by_discarding);
    check("shmat", by_attaching);
    return verdict();
}
