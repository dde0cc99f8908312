/* Instructions that can be counted by hand. With -DCRASH it dies in the middle of a basic block.
 *
 *   _start  1 + 1000 * 3 + 4, then 3 to exit or 2 before the fault
 *   step    1000 * 3, and 2 more for each of the 500 odd rounds
 */
#ifdef __aarch64__
#define FIRST "mov w19, 1000\n 1: bl step\n subs w19, w19, 1\n b.ne 1b\n"
#define SECOND "adrp x1, buffer\n add x1, x1, :lo12:buffer\n mov x2, 7\n str x2, [x1]\n"
#define FAULT "mov x1, 16\n add x2, x2, 1\n str x2, [x1]\n add x2, x2, 1\n"
#define EXIT "mov x0, 0\n mov x8, 93\n svc 0\n"
#define STEP "tst w19, 1\n b.eq 2f\n add x20, x20, 1\n add x20, x20, 1\n 2: ret\n"
#else
#define FIRST "mov $1000, %ebx\n 1: call step\n dec %ebx\n jnz 1b\n"
/* The last spans pages, and is one instruction. */
#define SECOND "mov $buffer, %edi\n mov $9000, %ecx\n xor %eax, %eax\n rep stosb\n"
#define FAULT "mov $1, %edx\n inc %edx\n mov %edx, 16\n inc %edx\n"
#ifdef __i386__
#define EXIT "mov $0, %ebx\n mov $1, %eax\n int $0x80\n"
#else
#define EXIT "mov $0, %edi\n mov $60, %eax\n syscall\n"
#endif
#define STEP "test $1, %bl\n jz 2f\n inc %esi\n inc %esi\n 2: ret\n"
#endif

#ifdef CRASH
#define LAST FAULT EXIT
#else
#define LAST EXIT
#endif
#define FUNCTION(name, body) ".globl " #name "\n.type " #name ", %function\n" #name ":\n" body ".size " #name ", . - " #name "\n"

__asm__(".lcomm buffer, 9000\n.text\n" FUNCTION(_start, FIRST SECOND LAST) FUNCTION(step, STEP));
