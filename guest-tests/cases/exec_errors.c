/* An execve that cannot work returns the kernel's error to a program that is still whole. */
#include "case.h"
#include "files.h"
#include <link.h>

static void expect_error_with(const char *path, char **arguments, const char *name, int want)
{
    execve(path, arguments, environ);
    int error = errno;
    EXPECT(error == want, "%s gave \"%s\", want \"%s\"", name, strerror(error), strerror(want));
}

static void expect_error(const char *path, int want)
{
    expect_error_with(path, (char *[]){"program", "again", NULL}, path, want);
}

static void create_damaged_copies(void)
{
    static union {
        ElfW(Ehdr) header;
        char bytes[1 << 22];
    } image;
    ssize_t size = read(open("/proc/self/exe", O_RDONLY), &image, sizeof image);
    create("unexecutable", 0644, &image, size);
    create("truncated", 0755, &image, 40);
    int type = image.header.e_type;
    image.header.e_type = ET_REL;
    create("object", 0755, &image, size);
    image.header.e_type = type;
    for (ElfW(Phdr) *first = (void *)(image.bytes + image.header.e_phoff), *segment = first;
         segment < first + image.header.e_phnum; segment++)
        if (segment->p_type == PT_INTERP)
            strcpy(image.bytes + segment->p_offset, "/missing/ld.so");
    create("no-loader", 0755, &image, size);
}

static volatile int handled;

static void on_signal(int number, siginfo_t *info, void *context)
{
    handled++;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        puts("an execve that should have failed succeeded");
        return 1;
    }
    handle(SIGUSR1, on_signal, 0);
    int closed_on_exec = open("/dev/null", O_RDONLY | O_CLOEXEC);
    create_damaged_copies();
    create_text("text", 0755, "echo no interpreter line\n");
    create_text("empty", 0755, "");
    create_text("blank-interpreter", 0755, "#!  \n");
    create_text("missing-interpreter", 0755, "#!/missing/sh\n");
    create_text("unexecutable-interpreter", 0755, "#!./unexecutable\n");
    create_text("own-interpreter", 0755, "#!./own-interpreter\n");
    EXPECT(!symlink("link-loop", "link-loop") && !mkfifo("fifo", 0755), "setup: %m");

    expect_error("missing", ENOENT);
    expect_error("", ENOENT);
    expect_error("missing-interpreter", ENOENT);
    expect_error("no-loader", ENOENT);
    expect_error("text/below", ENOTDIR);
    expect_error("unexecutable", EACCES);
    expect_error("unexecutable-interpreter", EACCES);
    expect_error(".", EACCES);
    expect_error("fifo", EACCES);
    expect_error("text", ENOEXEC);
    expect_error("empty", ENOEXEC);
    expect_error("blank-interpreter", ENOEXEC);
    expect_error("truncated", ENOEXEC);
    expect_error("object", ENOEXEC);
    expect_error("link-loop", ELOOP);
    expect_error("own-interpreter", ELOOP);

    copy_program("busy");
    create_text("busy-interpreter", 0755, "#!./busy\n");
    int writer = open("busy", O_WRONLY);
    expect_error("busy", ETXTBSY);
    expect_error("busy-interpreter", ETXTBSY);
    close(writer);

    char *nowhere = map_pages(NULL, 1, PROT_NONE), *huge = memset(map_pages(NULL, 65, RW), 'x', 64 * PAGE);
    expect_error_with(nowhere, argv, "an unreadable path", EFAULT);
    expect_error_with("/proc/self/exe", (char **)nowhere, "an unreadable argv", EFAULT);
    expect_error_with("/proc/self/exe", (char *[]){"program", nowhere, NULL}, "an unreadable argument", EFAULT);
    expect_error_with("/proc/self/exe", (char *[]){"program", huge, NULL}, "a huge argument", E2BIG);

    raise(SIGUSR1);
    EXPECT(handled == 1 && fcntl(closed_on_exec, F_GETFD) == FD_CLOEXEC, "a failed execve changed the process");
    return verdict();
}
