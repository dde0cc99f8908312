/* A program has nearly all of 4 GiB and nothing beyond, three thread-local
   segments, and the kernel's entry for system calls. */
#include "case.h"
#include <asm/ldt.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#define CHUNK (16 << 20)

static void *reserve(void *at, size_t size, int flags)
{
    return mmap(at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

static void fill(void)
{
    static void *chunks[256];
    for (int round = 0; round < 2; round++) {
        int count = 0;
        while (count < COUNT(chunks) && (chunks[count] = reserve(NULL, CHUNK, 0)) != MAP_FAILED)
            count++;
        EXPECT(count > 240 && count < 256 && errno == ENOMEM, "%d chunks fit: %m", count);
        while (count)
            munmap(chunks[--count], CHUNK);
    }
    EXPECT(reserve((void *)0xffffe000, PAGE, MAP_FIXED) == MAP_FAILED && errno == ENOMEM, "the last pages: %m");

    char *block = map_pages(NULL, 2, RW);
    *block = 9;
    mprotect(block + PAGE, PAGE, PROT_NONE);
    EXPECT(mremap(block, PAGE, CHUNK, 0) == MAP_FAILED && errno == ENOMEM, "growing in place: %m");
    char *moved = mremap(block, PAGE, 1 << 30, MREMAP_MAYMOVE);
    EXPECT(moved != MAP_FAILED && *moved == 9 && !moved[(1 << 30) - 1], "growing elsewhere: %m");
    EXPECT(reserve(block, PAGE, 0) == block, "the old place is not free");
}

static void segments(void)
{
    static int values[] = {11, 22, 33};
    int got;
    struct user_desc area = {-1, (uintptr_t)(values + 1), 0xfffff, .seg_32bit = 1, .limit_in_pages = 1, .useable = 1};
    EXPECT(!syscall(SYS_set_thread_area, &area) && area.entry_number == 13, "the second area is %d", area.entry_number);
    __asm__ volatile("mov %w1, %%fs; mov %%fs:-4, %0" : "=r"(got) : "r"(area.entry_number * 8 + 3));
    EXPECT(got == 11, "an offset that wraps gave %d", got);
    area.base_addr += 4;
    syscall(SYS_set_thread_area, &area);
    __asm__ volatile("mov %%fs:0, %0" : "=r"(got));
    EXPECT(got == 33, "a loaded segment did not move");

    struct user_desc read = {13}, unused = {14}, outside = {3};
    EXPECT(!syscall(SYS_get_thread_area, &read) && !memcmp(&read, &area, sizeof area), "get_thread_area: %m");
    EXPECT(!syscall(SYS_get_thread_area, &unused) && unused.seg_not_present, "the unused area");
    EXPECT(syscall(SYS_get_thread_area, &outside) && errno == EINVAL, "an area that is not the thread's: %m");
    for (int i = 0; i < 2; i++) {
        area.entry_number = -1;
        EXPECT(syscall(SYS_set_thread_area, &area) == -i, "area %d of 3: %m", 3 + i);
    }
    EXPECT(errno == ESRCH, "with no area left: %m");
}

int main(void)
{
    long id;
    __asm__ volatile("call *%2" : "=a"(id) : "a"(SYS_getpid), "r"(getauxval(AT_SYSINFO)) : "memory");
    EXPECT(id == getpid() && !strcmp((char *)getauxval(AT_PLATFORM), "i686"), "the kernel's entry");
    EXPECT(!memcmp((void *)getauxval(AT_SYSINFO_EHDR), "\177ELF\1", 5), "the vDSO");
    fill();
    segments();
    return verdict();
}
