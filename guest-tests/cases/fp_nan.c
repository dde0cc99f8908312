/* Single-precision instructions yield the ISA's own NaN bit patterns: the sign
   of a fresh NaN, which operand's payload survives, and max with a NaN. */
#include "case.h"

#ifdef __aarch64__
#define RUN(insn, out, a, b) \
    __asm__("fmov s0, %w1; fmov s1, %w2;" insn "; fmov %w0, s0" \
            : "=r"(out) : "r"(a), "r"(b) : "v0", "v1")
#else
#pragma GCC target("sse2")
#define RUN(insn, out, a, b) \
    __asm__("movd %1, %%xmm0; movd %2, %%xmm1;" insn " %%xmm1, %%xmm0; movd %%xmm0, %0" \
            : "=r"(out) : "r"(a), "r"(b) : "xmm0", "xmm1")
#endif

#define CASE(insn, a, b, want) do { \
    uint32_t got; \
    RUN(insn, got, a, b); \
    EXPECT(got == want, "%s on %08x, %08x gave %08x, want %08x", insn, a, b, got, want); \
} while (0)

int main(void)
{
    const uint32_t zero = 0, minus_zero = 0x80000000, one = 0x3f800000, minus_one = 0xbf800000;
    const uint32_t quiet = 0x7fc00011, quiet_big = 0x7fc00077;
    const uint32_t signalling = 0x7f800033, quieted = 0x7fc00033;
#ifdef __aarch64__
    CASE("fdiv s0, s0, s1", zero, zero, 0x7fc00000u);
    CASE("fsqrt s0, s1", zero, minus_one, 0x7fc00000u);
    CASE("fsqrt s0, s1", zero, quiet, quiet);
    CASE("fadd s0, s0, s1", one, signalling, quieted);
    CASE("fadd s0, s0, s1", quiet, quiet_big, quiet);
    CASE("fadd s0, s0, s1", quiet, signalling, quieted);
    CASE("fmax s0, s0, s1", quiet, one, quiet);
    CASE("fmaxnm s0, s0, s1", one, quiet, one);
    CASE("fmax s0, s0, s1", zero, minus_zero, zero);
    CASE("fcvtzs s0, s1", zero, quiet, zero);
#else
    CASE("divss", zero, zero, 0xffc00000u);
    CASE("sqrtss", zero, minus_one, 0xffc00000u);
    CASE("sqrtss", zero, quiet, quiet);
    CASE("addss", one, signalling, quieted);
    CASE("addss", quiet, quiet_big, quiet);
    CASE("addss", quiet, signalling, quiet);
    CASE("maxss", quiet, one, one);
    CASE("maxss", one, quiet, quiet);
    CASE("maxss", zero, minus_zero, minus_zero);
    CASE("cvttps2dq", zero, quiet, 0x80000000u);
#endif
    return verdict();
}
