/* Messages, control messages, socket options and the calls on interfaces have
   the guest's own layout. Only sockets that this program makes take part. */
#include "case.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>

static int ends[2];

static void send_descriptors(void)
{
    int passed[] = {0, 1, 2};
    _Alignas(long) char control[CMSG_SPACE(sizeof passed) + CMSG_SPACE(sizeof(struct ucred))] = "";
    struct msghdr message = {NULL, 0, (struct iovec[]){{"ab", 2}, {"c", 1}}, 2, control, sizeof control};
    struct cmsghdr *part = CMSG_FIRSTHDR(&message);
    *part = (struct cmsghdr){CMSG_LEN(sizeof passed), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(part), passed, sizeof passed);
    part = CMSG_NXTHDR(&message, part);
    *part = (struct cmsghdr){CMSG_LEN(sizeof(struct ucred)), SOL_SOCKET, SCM_CREDENTIALS};
    memcpy(CMSG_DATA(part), &(struct ucred){getpid(), getuid(), getgid()}, sizeof(struct ucred));
    EXPECT(sendmsg(ends[0], &message, 0) == 3, "sendmsg: %m");
}

static void control_messages(void)
{
    char text[4] = "";
    _Alignas(long) char control[256];
    struct msghdr message = {NULL, 0, &(struct iovec){text, 3}, 1, control, CMSG_LEN(2 * sizeof(int))};
    int next = dup(0);
    close(next);
    send_descriptors();
    EXPECT(recvmsg(ends[1], &message, 0) == 3 && !strcmp(text, "abc"), "recvmsg: %m");
    EXPECT(message.msg_flags == MSG_CTRUNC && CMSG_FIRSTHDR(&message)->cmsg_len == CMSG_LEN(8), "two do not fit");
    EXPECT(fcntl(next + 1, F_GETFD) == 0 && fcntl(next + 2, F_GETFD) < 0, "the third descriptor is open");

    setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    setsockopt(ends[1], SOL_SOCKET, SO_TIMESTAMP, &(int){1}, sizeof(int));
    send_descriptors();
    message.msg_controllen = sizeof control;
    EXPECT(recvmsg(ends[1], &message, 0) == 3 && message.msg_flags == 0, "recvmsg with room: %m");
    int count = 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part), count++) {
        struct timeval *when = (void *)CMSG_DATA(part);
        if (part->cmsg_type == SCM_TIMESTAMP)
            EXPECT(part->cmsg_len == CMSG_LEN(sizeof *when) && labs(when->tv_sec - time(NULL)) < 60, "the time");
        else if (part->cmsg_type == SCM_CREDENTIALS)
            EXPECT(((struct ucred *)CMSG_DATA(part))->pid == getpid(), "the credentials");
        else
            EXPECT(part->cmsg_len == CMSG_LEN(3 * sizeof(int)), "the descriptors");
    }
    EXPECT(count == 3, "%d control messages", count);
}

static void batches(void)
{
    char texts[3][4] = {"", "", "-"};
    struct mmsghdr out[] = {{{.msg_iov = &(struct iovec){"one", 3}, 1}}, {{.msg_iov = &(struct iovec){"to", 2}, 1}}};
    struct iovec rooms[] = {{texts[0], 2}, {texts[1], 3}, {texts[2], 3}};
    struct mmsghdr in[] = {{{.msg_iov = rooms, 1}}, {{.msg_iov = rooms + 1, 1}}, {{.msg_iov = rooms + 2, 1}, 9}};
    EXPECT(sendmmsg(ends[1], out, 2, 0) == 2 && out[0].msg_len == 3 && out[1].msg_len == 2, "sendmmsg: %m");
    EXPECT(recvmmsg(ends[0], in, 3, MSG_DONTWAIT, &(struct timespec){5}) == 2, "recvmmsg: %m");
    EXPECT(in[0].msg_hdr.msg_flags == MSG_TRUNC && !strcmp(texts[1], "to") && in[2].msg_len == 9, "the batch");
}

static void options(void)
{
    struct { struct timeval limit; int after; } got = {.after = 7};
    socklen_t length = sizeof got;
    EXPECT(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3, 500000}, sizeof got.limit), "set: %m");
    EXPECT(!getsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &got, &length) && length == sizeof got.limit, "get: %m");
    EXPECT(got.limit.tv_sec == 3 && got.limit.tv_usec == 500000 && got.after == 7, "the time limit");

    char text[4];
    struct sock_fprog first_byte = {1, &(struct sock_filter)BPF_STMT(BPF_RET, 1)};
    EXPECT(!setsockopt(ends[0], SOL_SOCKET, SO_ATTACH_FILTER, &first_byte, sizeof first_byte), "the filter: %m");
    EXPECT(send(ends[1], "abc", 3, 0) == 3 && recv(ends[0], text, 3, 0) == 1, "the filter has no effect");
}

static void interfaces(void)
{
    int own = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq list[64], *loopback = (struct ifreq *)(map_pages(NULL, 2, RW) + PAGE) - 1;
    munmap(loopback + 1, PAGE);
    strcpy(loopback->ifr_name, "lo");
    EXPECT(!ioctl(own, SIOCGIFFLAGS, loopback) && loopback->ifr_flags & IFF_LOOPBACK, "SIOCGIFFLAGS: %m");

    struct ifconf size = {0}, all = {sizeof list, {.ifcu_req = list}};
    EXPECT(!ioctl(own, SIOCGIFCONF, &size) && !ioctl(own, SIOCGIFCONF, &all), "SIOCGIFCONF: %m");
    EXPECT(all.ifc_len == size.ifc_len && all.ifc_len % sizeof *list == 0, "the list has %d bytes", all.ifc_len);
    for (int i = 0; i < all.ifc_len / (int)sizeof *list; i++)
        EXPECT(list[i].ifr_addr.sa_family == AF_INET && if_nametoindex(list[i].ifr_name), "interface %d", i);

    /* The kernel finds the address where it expects it, and then that the socket is not in that group. */
    struct group_req group = {if_nametoindex("lo")};
    *(struct sockaddr_in *)&group.gr_group = (struct sockaddr_in){AF_INET, 0, {htonl(0xef000001)}};
    EXPECT(setsockopt(own, IPPROTO_IP, MCAST_LEAVE_GROUP, &group, sizeof group) && errno == EADDRNOTAVAIL, "group: %m");
}

int main(void)
{
    EXPECT(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), "socketpair: %m");
    control_messages();
    batches();
    options();
    interfaces();
    return verdict();
}
