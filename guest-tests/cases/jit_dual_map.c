/* Code rewritten through a writable alias of a shared page is what runs next
   through the executable alias, given the cache maintenance the ISA asks for. */
#include "code.h"

int main(void)
{
    int size = getpagesize(), fd = memfd_create("code", 0);
    EXPECT(!ftruncate(fd, size), "ftruncate: %m");
    unsigned char *writable = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    char *runnable = mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0);
    EXPECT(writable != MAP_FAILED && runnable != MAP_FAILED, "mmap: %m");

    for (int version = 1; version <= 300 && !bad; version++) {
        emit_return(writable, version);
        __builtin___clear_cache(runnable, runnable + 8);
        int got = ((int (*)(void))runnable)();
        EXPECT(got == version, "version %d was written but version %d ran", version, got);
    }
    return verdict();
}
