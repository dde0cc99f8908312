/* The least program: it needs no library, and exits with status 42. */
void _start(void)
{
#ifdef __aarch64__
    __asm__ volatile("mov x0, 42; mov x8, 93; svc 0");
#elif defined __i386__
    __asm__ volatile("mov $42, %ebx; mov $1, %eax; int $0x80");
#else
    __asm__ volatile("mov $42, %edi; mov $60, %eax; syscall");
#endif
}
