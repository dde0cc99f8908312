/* The auxiliary vector after envp describes the main program, and the "auxv"
   file in /proc holds the same entries however it is opened. */
#include "case.h"
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>

extern const ElfW(Ehdr) __ehdr_start;
extern char _start[];

static int file_matches(int dir, const char *path, const void *vector, size_t size)
{
    char copy[4096];
    int fd = openat(dir, path, O_RDONLY);
    ssize_t got = read(fd, copy, sizeof copy);
    close(fd);
    return got >= (ssize_t)size && !memcmp(copy, vector, size);
}

int main(int argc, char **argv, char **envp)
{
    while (*envp)
        envp++;
    const ElfW(auxv_t) *vector = (const void *)(envp + 1), *last = vector;
    while (last->a_type != AT_NULL)
        last++;
    size_t size = (last + 1 - vector) * sizeof *vector;

    unsigned long headers = (unsigned long)&__ehdr_start + __ehdr_start.e_phoff;
    EXPECT(getauxval(AT_PHDR) == headers, "AT_PHDR is not the program's header table");
    EXPECT(getauxval(AT_PHNUM) == __ehdr_start.e_phnum, "AT_PHNUM differs from e_phnum");
    EXPECT(getauxval(AT_ENTRY) == (unsigned long)_start, "AT_ENTRY is not _start");
    EXPECT(getauxval(AT_UID) == getuid(), "AT_UID differs from getuid");
    EXPECT(getauxval(AT_RANDOM) && getauxval(AT_PLATFORM), "AT_RANDOM or AT_PLATFORM is absent");
    EXPECT(file_matches(AT_FDCWD, "/proc/self/auxv", vector, size),
           "/proc/self/auxv differs from the vector on the stack");
    EXPECT(file_matches(open("/proc/self", O_RDONLY | O_DIRECTORY), "auxv", vector, size),
           "auxv opened by directory fd differs from the vector on the stack");
    return verdict();
}
