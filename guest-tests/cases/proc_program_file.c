/* A running program cannot be written, and its "exe" link in /proc follows the file as it is renamed and removed: for
   the program itself, even with no descriptor to spare, and for another process. */
#include "case.h"
#include "files.h"

static void expect_link(const char *link, const char *end)
{
    const char *target = link_target(link);
    EXPECT(ends_with(target, end), "%s leads to \"%s\", want %s at its end", link, target, end);
}

static void look_at_parent(void)
{
    char link[64];
    struct stat through_link, direct;
    sprintf(link, "/proc/%d/exe", getppid());
    expect_link(link, "/renamed");
    EXPECT(!stat(link, &through_link) && !stat("renamed", &direct) && through_link.st_ino == direct.st_ino,
           "%s is another file", link);
    sprintf(link, "/proc/%d/task/%d/exe", getppid(), getppid());
    expect_link(link, "/renamed");
}

static void read_maps_with_no_room_for_files(void)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    _exit(read(open("/proc/self/maps", O_RDONLY), &(char){0}, 1) != 1);
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        copy_program("copy");
        execl("./copy", "copy", "again", NULL);
        EXPECT(0, "execve: %m");
    }
    EXPECT_ERROR(open("copy", O_WRONLY | O_TRUNC), ETXTBSY);
    EXPECT_ERROR(open("/proc/self/exe", O_RDWR), ETXTBSY);
    EXPECT_ERROR(open("copy", O_WRONLY | O_CREAT | O_EXCL, 0600), EEXIST);
    EXPECT_ERROR(creat("copy", 0600), ETXTBSY);
    EXPECT_ERROR(truncate("copy", 0), ETXTBSY);
    EXPECT(!rename("copy", "renamed"), "rename: %m");
    expect_link("/proc/self/exe", "/renamed");
    EXPECT(in_child(look_at_parent) == 0, "the child failed");

    int last = fill_descriptor_table();
    expect_link("/proc/self/exe", "/renamed");
    EXPECT(!unlink("renamed"), "unlink: %m");
    expect_link("/proc/thread-self/exe", "/renamed (deleted)");
    close(last);
    EXPECT(in_child(read_maps_with_no_room_for_files) == 0, "the child failed");
    EXPECT(open("/proc/self/maps", O_RDONLY) == last, "opening maps as the last descriptor: %m");
    return verdict();
}
