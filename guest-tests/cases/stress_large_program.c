/* A program with a great deal of code runs some of every part of it. The size is the number of functions that run, and
   the build with -DLARGE has 128 MB of them. */
#include "stress.h"

#ifdef LARGE
#define FUNCTIONS 262144
#else
#define FUNCTIONS 2048
#endif
#define SPACING 512
#define ADDITIONS 8
#define QUOTE(text) #text
#define TEXT(macro) QUOTE(macro)

#ifdef __aarch64__
#define FUNCTION "mov w0, #number & 0xffff; .rept " TEXT(ADDITIONS) "; add w0, w0, #3; .endr; ret"
#else
#define FUNCTION "mov $number & 0xffff, %eax; .rept " TEXT(ADDITIONS) "; add $3, %eax; .endr; ret"
#endif

LABEL functions[];
__asm__(".pushsection .text.functions, \"ax\"; .balign " TEXT(SPACING) "; functions: number = 0\n"
        ".rept " TEXT(FUNCTIONS) "\n" FUNCTION "\n.balign " TEXT(SPACING) ", 0; number = number + 1\n.endr\n.popsection");

int main(int argc, char **argv)
{
    long count = chosen_size(argc, argv, FUNCTIONS);
    for (int pass = 0; pass < 2; pass++)
        for (long number = 0; number < count; number++)
            expect_calls(functions + number * SPACING, 2, (number & 0xffff) + 3 * ADDITIONS, "loading");
    expect_peak_below(64 + count * 3 * SPACING / (1 << 20));
    return verdict();
}
