/* A `#!` line is split as the kernel splits it, and execve works from a descriptor, with a full descriptor table, and
   from the last thread of a process. */
#include "case.h"
#include "files.h"
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static char line[1024], want[1024];

/* The new program compares its name, its path and its arguments with the variable WANT. */
static int describe_self(char **argv)
{
    prctl(PR_GET_NAME, line);
    sprintf(line + strlen(line), " %s ", (char *)getauxval(AT_EXECFN));
    while (*argv)
        sprintf(line + strlen(line), "[%s]", *argv++);
    EXPECT(!strcmp(line, getenv("WANT")), "started as %s, want %s", line, getenv("WANT"));
    return bad;
}

static void expect_start(void (*start)(void), const char *description)
{
    setenv("WANT", description, 1);
    int status = in_child(start);
    EXPECT(status == 0, "the start of %s ended with status %#x", description, status);
}

static void run(const char *path)
{
    execl(path, "lost", "last", NULL);
    EXPECT(0, "execve of %s: %m", path);
}

static void run_script(void)
{
    run("./script");
}

static void expect_split(const char *text, const char *words)
{
    create_text("script", 0755, text);
    sprintf(want, "script ./script %s[./script][last]", words);
    expect_start(run_script, want);
}

static void check_lines(void)
{
    expect_split("#! \t./program  one  two\t \nthree", "[./program][one  two]");
    expect_split("#!./program \r\n", "[./program][\r]");
    /* Only a newline has the blanks before it removed. */
    expect_split("#!./program one ", "[./program][one ]");
    expect_split("#!./program ", "[./program][]");
    create_text("inner", 0755, "#!program one\n");
    expect_split("#!./inner two\n", "[program][one][./inner][two]");

    /* 255 bytes of the line count. An argument may be cut short, but the name must end by the next byte. */
    char text[400], words[400], filler[300] = {0};
    memset(filler, '/', sizeof filler - 1);
    sprintf(text, "#!program %s\n", filler);
    sprintf(words, "[program][%.245s]", filler);
    expect_split(text, words);
    sprintf(text, "#!.%.245sprogram lost\n", filler);
    sprintf(words, "[.%.245sprogram]", filler);
    expect_split(text, words);
    sprintf(text, "#!.%.246sprogram\n", filler);
    create_text("script", 0755, text);
    EXPECT_ERROR(execl("./script", "script", NULL), ENOEXEC);
}

static void from_folder(void)
{
    dup2(open(".", O_PATH), 9);
    syscall(SYS_execveat, 9, "program", (char *[]){"name", NULL}, environ, 0);
    EXPECT(0, "execveat: %m");
}

static void with_one_descriptor_to_come(void)
{
    fcntl(fill_descriptor_table(), F_SETFD, FD_CLOEXEC);
    EXPECT_ERROR(execl("./inner/below", "name", NULL), ENOTDIR);
    EXPECT_ERROR(execl("./script", "name", NULL), ENOEXEC);
    run("./inner");
}

static void from_last_descriptor(void)
{
    close(fill_descriptor_table());
    fexecve(open("program", O_PATH | O_CLOEXEC), (char *[]){"name", NULL}, environ);
    EXPECT(0, "fexecve: %m");
}

static void *outlive_main_thread(void *main_thread)
{
    pthread_join((pthread_t)main_thread, NULL);
    unsetenv("AGAIN");
    run("./program");
    exit(1);
}

static void twice_from_last_thread(void)
{
    setenv("AGAIN", "", 1);
    run("./program");
}

int main(int argc, char **argv)
{
    if (getenv("AGAIN")) {
        pthread_create(&(pthread_t){0}, NULL, outlive_main_thread, (void *)pthread_self());
        pthread_exit(NULL);
    }
    if (getenv("WANT"))
        return describe_self(argv);
    copy_program("program");
    check_lines();
    expect_start(from_folder, "program /dev/fd/9/program [name]");
    expect_start(with_one_descriptor_to_come, "inner ./inner [program][one][./inner][last]");
    expect_start(from_last_descriptor, "program /dev/fd/31 [name]");
    expect_start(twice_from_last_thread, "program ./program [lost][last]");
    EXPECT(!symlink("program", "link"), "symlink: %m");
    EXPECT_ERROR(syscall(SYS_execveat, AT_FDCWD, "link", argv, environ, AT_SYMLINK_NOFOLLOW), ELOOP);
    EXPECT_ERROR(syscall(SYS_execveat, 99, "program", argv, environ, 0), EBADF);
    EXPECT_ERROR(syscall(SYS_execveat, AT_FDCWD, "program", argv, environ, 1), EINVAL);
    return verdict();
}
