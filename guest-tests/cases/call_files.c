/* Calls on files and descriptors take and fill their structures in the guest's
   own layout, and write nothing beyond them. */
#define _FILE_OFFSET_BITS 64
#include "case.h"
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#define FAR (5LL << 30)

static void offsets(int file)
{
    char first[2], second[3];
    struct iovec pieces[] = {{"he", 2}, {"llo", 3}}, back[] = {{first, 2}, {second, 3}};
    EXPECT(pwritev2(file, pieces, 2, FAR, RWF_DSYNC) == 5, "pwritev2: %m");
    EXPECT(preadv(file, back, 2, FAR) == 5 && !memcmp(second, "llo", 3), "preadv");
    EXPECT(pread(file, first, 2, FAR + 3) == 2 && !memcmp(first, "lo", 2), "pread");
    EXPECT(lseek(file, -1, SEEK_END) == FAR + 4, "lseek");
    EXPECT(!ftruncate(file, FAR + 4) && !posix_fadvise(file, FAR, FAR, POSIX_FADV_NORMAL), "ftruncate: %m");
    EXPECT(!fallocate(file, 0, FAR, 8), "fallocate: %m");
    EXPECT(writev(file, (struct iovec *)PAGE, 1) < 0 && errno == EFAULT, "writev from nowhere: %m");
    EXPECT(syscall(SYS_writev, file, pieces, 1025) < 0 && errno == EINVAL, "writev of too many: %m");

    struct stat status;
    struct statfs system;
    EXPECT(!futimens(file, (struct timespec[]){{1, 2}, {1 << 30, 4}}), "futimens: %m");
    EXPECT(!fstat(file, &status) && status.st_size == FAR + 8 && status.st_mtim.tv_sec == 1 << 30, "fstat");
    EXPECT(status.st_mtim.tv_nsec == 4 && S_ISREG(status.st_mode) && status.st_uid == geteuid(), "fstat's fields");
    EXPECT(!fstatfs(file, &system) && system.f_namelen == 255 && system.f_bsize == PAGE, "fstatfs");

    int ends[2], waiting = 0;
    off_t from = FAR + 1;
    EXPECT(!pipe2(ends, O_DIRECT) && fcntl(ends[1], F_GETFL) == (O_WRONLY | O_DIRECT), "pipe2's flags");
    EXPECT(sendfile(ends[1], file, &from, 2) == 2 && from == FAR + 3, "sendfile: %m");
    EXPECT(!ioctl(ends[0], FIONREAD, &waiting) && waiting == 2, "FIONREAD");
    EXPECT(ioctl(file, FS_IOC_GETFLAGS, &waiting) == 0 || errno == ENOTTY, "FS_IOC_GETFLAGS: %m");
}

static void locks(int file)
{
    struct flock held = {.l_type = F_WRLCK, .l_start = FAR, .l_len = 7}, asked = {.l_type = F_RDLCK};
    EXPECT(!fcntl(file, F_SETLK, &held) && !fcntl(file, F_OFD_GETLK, &asked), "locking: %m");
    EXPECT(asked.l_type == F_WRLCK && asked.l_start == FAR && asked.l_len == 7 && asked.l_pid == getpid(), "the lock");
}

static void waits(void)
{
    int ends[2], poller = epoll_create1(0);
    EXPECT(!pipe(ends) && write(ends[1], "x", 1) == 1, "pipe: %m");
    struct epoll_event events[3] = {{EPOLLIN, {.u64 = 0x1122334455667788}}, {EPOLLOUT, {.u64 = 9}}, {77}};
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], events);
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], events + 1);
    memset(events, 0, 2 * sizeof *events);
    EXPECT(epoll_wait(poller, events, 3, 0) == 2 && events[2].events == 77, "epoll_wait");
    EXPECT(events[0].data.u64 + events[1].data.u64 == 0x1122334455667791, "the events' data");

    /* The set ends where its page does. */
    char *page = map_pages(NULL, 2, RW);
    munmap(page + PAGE, PAGE);
    long *set = (long *)(page + PAGE) - 1;
    *set = 1L << ends[0] | 1L << ends[1];
    struct timeval limit = {5, 0};
    EXPECT(select(ends[1] + 1, (fd_set *)set, NULL, NULL, &limit) == 1 && *set == 1L << ends[0], "select: %m");
    EXPECT(limit.tv_sec == 4 || limit.tv_sec == 5, "select left %ld seconds", (long)limit.tv_sec);
    sigset_t none = {0};
    struct pollfd idle = {ends[1], POLLIN};
    EXPECT(ppoll(&idle, 1, &(struct timespec){0, 1000}, &none) == 0, "ppoll: %m");
    EXPECT(pselect(0, NULL, NULL, NULL, &(struct timespec){0, 1000}, &none) == 0, "pselect: %m");
}

static void asynchronous(int file)
{
    aio_context_t context = 0;
    char text[4] = "";
    struct iovec pieces[] = {{text + 2, 1}, {text, 2}};
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PREADV, .aio_fildes = file, .aio_buf = (uintptr_t)pieces,
                           .aio_nbytes = 2, .aio_offset = FAR};
    struct io_event event;
    EXPECT(!syscall(SYS_io_setup, 4, &context), "io_setup: %m");
    EXPECT(syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request}) == 1, "io_submit: %m");
    EXPECT(syscall(SYS_io_getevents, context, 1, 1, &event, &(struct timespec){5}) == 1, "io_getevents: %m");
    EXPECT(event.obj == (uintptr_t)&request && event.res == 3 && !strcmp(text, "elh"), "the request read %s", text);
    EXPECT(request.aio_buf == (uintptr_t)pieces && !syscall(SYS_io_destroy, context), "io_destroy: %m");
}

int main(void)
{
    int file = memfd_create("sparse", 0);
    offsets(file);
    locks(file);
    waits();
    asynchronous(file);
    return verdict();
}
