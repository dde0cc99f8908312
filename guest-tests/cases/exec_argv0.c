/* A program can restart itself by /proc/self/exe and by a close-on-exec file
   descriptor; argv[0], empty and option-like arguments arrive unchanged. */
#include "case.h"
#include <fcntl.h>

int main(int argc, char **argv)
{
    char *args[] = {"-not the file name", "", "--version", NULL};
    char *by_path[] = {"EXEC_STAGE=path", NULL}, *by_fd[] = {"EXEC_STAGE=fd", NULL};
    const char *stage = getenv("EXEC_STAGE");

    if (!stage) {
        execve("/proc/self/exe", args, by_path);
        printf("execve of /proc/self/exe: %m\n");
        return 1;
    }
    EXPECT(argc == 3, "exec by %s: argc is %d, want 3", stage, argc);
    for (int i = 0; i < 3 && i < argc; i++)
        EXPECT(!strcmp(argv[i], args[i]), "exec by %s: argv[%d] is '%s'", stage, i, argv[i]);
    if (!bad && !strcmp(stage, "path")) {
        fexecve(open("/proc/self/exe", O_RDONLY | O_CLOEXEC), args, by_fd);
        printf("fexecve: %m\n");
        return 1;
    }
    return verdict();
}
