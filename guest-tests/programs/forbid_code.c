/* Usage: forbid_code mdwe|seccomp|renaming PROGRAM [ARGUMENT...]
   Runs a program as a host would that forbids it to make executable memory, or that kills it if it renames a file. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };

static struct sock_filter no_code[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mmap, 1, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 0, 3),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
    BPF_JUMP(BPF_JMP | BPF_JSET, PROT_EXEC, 0, 1),
    BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
    BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
};

static struct sock_filter no_renaming[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_renameat, 0, 1),
    BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
};

static int install_filter(const char *kind)
{
    struct sock_fprog filter = {sizeof no_code / sizeof *no_code, no_code};
    if (!strcmp(kind, "renaming"))
        filter = (struct sock_fprog){sizeof no_renaming / sizeof *no_renaming, no_renaming};
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int argc, char **argv)
{
    if (!(strcmp(argv[1], "mdwe") ? install_filter(argv[1]) : prctl(SET_MDWE, (long)REFUSE_EXEC_GAIN, 0L, 0L, 0L)))
        execv(argv[2], argv + 2);
    perror(argv[1]);
    return 1;
}
