// Functions for the host to call, and to define.
#include <stdint.h>

#define API __attribute__((noipa))

void start(void) {}

int32_t counter;
uint8_t table[1 << 16];

API int32_t add(int32_t a, int32_t b) { return a + b; }
API int32_t bump(void) { return ++counter; }
API uint64_t widen(uint32_t high, uint32_t low) { return (uint64_t)high << 32 | low; }
API float halve(float x) { return x / 2; }
API int32_t narrow(int8_t a, uint8_t b, int16_t c, _Bool d) { return a + b + c + d; }

// More integers than any ISA passes in registers.
API double mix(int32_t a, double b, int64_t c, float d, int32_t e, int32_t f, int32_t g, int32_t h, int32_t i, int32_t j,
               int32_t k, int64_t l) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k + 12 * l;
}

API double call_mix(void) { return mix(1, 2.5, -3, 4.5f, 5, 6, 7, 8, 9, 10, 11, 1LL << 40) + 1; }

API int32_t import(int32_t x) { return -1; }

API int32_t sum_imports(int32_t count) {
    int32_t sum = 0;
    for (int32_t i = 0; i < count; i++) sum += import(i);
    return sum;
}

API int32_t apply(int32_t (*function)(int32_t), int32_t x) { return function(x) + 1; }
API int32_t fibonacci(int32_t n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
API int32_t spin(void) { for (;;) __asm__ volatile(""); }
API uint8_t peek(volatile uint8_t *address) { return *address; }

API int32_t classify(int32_t x) {
    if (x == 7) return bump();
    return add(x, 1) + 1;
}

API uint32_t scramble(uint32_t seed, int32_t rounds) {
    while (rounds--) {
        seed = seed * 1664525 + 1013904223;
        table[seed >> 16] += seed >> 8;
        seed ^= table[seed & 0xffff];
    }
    return seed;
}
