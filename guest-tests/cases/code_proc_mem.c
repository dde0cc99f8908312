/* A write through /proc/self/mem changes hot code even where it is read-only, as hooking libraries expect. */
#include "code.h"
#include <fcntl.h>

static OPAQUE __attribute__((aligned(16))) int original(void)
{
    static volatile int value = 1;
    return value;
}

int main(void)
{
    int memory = open("/proc/self/mem", O_RDWR);
    expect_calls(original, HOT, 1, "loading");
    for (int version = 2; version < 6; version++) {
        char code[RETURN_SIZE];
        emit_return(code, version);
        off_t at = (uintptr_t)original;
        if (version % 2)
            EXPECT(pwrite(memory, code, sizeof code, at) == sizeof code, "pwrite: %m");
        else
            EXPECT(lseek(memory, at, SEEK_SET) == at && write(memory, code, sizeof code) == sizeof code, "write: %m");
        publish(original);
        expect_calls(original, HOT, version, version % 2 ? "pwrite" : "write");
    }
    return verdict();
}
