/* Moves x86-64's whole integer state between C and a file's own assembly. Include "case.h" first. */

/* In the order of a signal context's gregs, with the flags where that has rsp. */
struct registers {
    uint64_t general[15], flags;
};
static const char *const register_names[] = {"r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15",
                                             "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx"};

/* The six status flags and the direction flag. */
#define USER_FLAGS 0xcd5

struct registers before, after;

/* `enter_test` starts a function and loads `before`; `leave_test` stores `after` and returns. */
__asm__(".macro each_register action\n"
        "  .set slot, 0\n"
        "  .irp name, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx\n"
        "    \\action %\\name\n"
        "    .set slot, slot + 8\n"
        "  .endr\n"
        ".endm\n"
        ".macro load_register name; mov before + slot(%rip), \\name; .endm\n"
        ".macro store_register name; mov \\name, after + slot(%rip); .endm\n"
        ".macro enter_test\n"
        "  .irp name, rbx, rbp, r12, r13, r14, r15; push %\\name; .endr\n"
        "  push before + 120(%rip); popf\n"
        "  each_register load_register\n"
        ".endm\n"
        ".macro leave_test\n"
        "  each_register store_register\n"
        "  pushf; pop after + 120(%rip); cld\n"
        "  .irp name, r15, r14, r13, r12, rbp, rbx; pop %\\name; .endr\n"
        "  ret\n"
        ".endm\n");

static inline void fill_registers(uint64_t seed)
{
    for (int i = 0; i < 15; i++)
        before.general[i] = (seed * 16 + i + 1) * 0x9e3779b97f4a7c15;
    before.flags = before.general[0] >> 40 & USER_FLAGS;
}

/* Compares with `before`, except for the registers whose bits are set in `ignored`. */
static inline void expect_registers(const void *general, uint64_t flags, int ignored, const char *where)
{
    for (int i = 0; i < 15; i++) {
        uint64_t got = ((const uint64_t *)general)[i];
        EXPECT(ignored >> i & 1 || got == before.general[i], "%s: %s is %#lx, want %#lx", where, register_names[i],
               got, before.general[i]);
    }
    EXPECT((flags & USER_FLAGS) == before.flags, "%s: the flags are %#lx, want %#lx", where, flags & USER_FLAGS,
           before.flags);
}
