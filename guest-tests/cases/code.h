/* For cases that write code at run time. Include this header first. */
#include "case.h"

#define RETURN_SIZE 8

/* Writes a function that returns `value`, which must fit in 16 bits. */
static inline void emit_return(void *to, uint32_t value)
{
#ifdef __aarch64__
    uint32_t code[] = {0x52800000 | value << 5, 0xd65f03c0}; /* mov w0, #value; ret */
#else
    unsigned char code[RETURN_SIZE] = {0xb8, value, value >> 8, 0, 0, 0xc3}; /* mov $value, %eax; ret */
#endif
    memcpy(to, code, sizeof code);
}

/* Does the cache maintenance that the ISA asks for after a change to code. */
static inline void publish(void *code)
{
    __builtin___clear_cache(code, (char *)code + RETURN_SIZE);
    __asm__ volatile("" ::: "memory");
}

static inline void write_function(void *to, uint32_t value)
{
    emit_return(to, value);
    publish(to);
}

/* Calls `code` again and again from one place; it must return `want` each time. */
static OPAQUE __attribute__((unused)) void expect_calls(void *code, int times, int want, const char *after)
{
    for (int i = 0; i < times; i++) {
        int got = ((int (*)(void))code)();
        EXPECT(got == want, "after %s, call %d gave %d, want %d", after, i, got, want);
    }
}

/* Writes a new function at `code`, and checks what it returns. */
static inline void rewrite_and_call(char *code, unsigned value, int times)
{
    write_function(code, value & 0xffff);
    expect_calls(code, times, value & 0xffff, "a rewrite");
}
