/* With no argument, lists the features that `cpuid` shows. Otherwise it runs an instruction of the one that is named. */
#include <stdio.h>
#include <string.h>

#define SHOW(name) printf("%s", __builtin_cpu_supports(name) ? name " " : "");
#define TRY(name, code) \
    if (!strcmp(arguments[1], name)) \
        __asm__ volatile(code ::: "eax", "ecx", "edx", "memory");

/* Says how much `xsave` writes when it is asked for everything. */
static int saved_bytes(void)
{
    static _Alignas(64) unsigned char area[16384];
    int end = sizeof area;
    memset(area + 576, 0xaa, sizeof area - 576);
    __asm__ volatile("xsave %0" : "+m"(area) : "a"(-1), "d"(-1));
    while (area[end - 1] == 0xaa)
        end--;
    return end;
}

int main(int count, char **arguments)
{
    if (count == 1) {
        SHOW("cmov") SHOW("sse2") SHOW("sse3") SHOW("ssse3") SHOW("sse4.1") SHOW("sse4.2") SHOW("popcnt") SHOW("aes")
        SHOW("pclmul") SHOW("cmpxchg16b") SHOW("lahf_lm") SHOW("xsave") SHOW("avx") SHOW("f16c") SHOW("fsgsbase")
        SHOW("fma") SHOW("avx2") SHOW("bmi") SHOW("bmi2") SHOW("lzcnt") SHOW("movbe") SHOW("avx512f")
        return 0;
    }
    TRY("popcnt", "popcnt %%ecx, %%eax")
    TRY("avx2", "vpaddd %%ymm0, %%ymm0, %%ymm0")
    TRY("avx512", "vpaddd %%zmm0, %%zmm0, %%zmm0")
    if (!strcmp(arguments[1], "tzcnt")) {
        int result = 99;
        __asm__ volatile("tzcnt %1, %0" : "+r"(result) : "r"(0));
        printf("%d", result);
    }
    if (!strcmp(arguments[1], "xsave")) {
        int components;
        __asm__ volatile("xgetbv" : "=a"(components) : "c"(0) : "edx");
        printf("%d %d", components, saved_bytes());
    }
    return 0;
}
