/* Calls on processes, timers and System V objects take and fill their
   structures in the guest's own layout, and a thread's death frees its robust
   locks. */
#include "case.h"
#include <pthread.h>
#include <sched.h>
#include <sys/msg.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>

static int is_now(time_t when)
{
    return labs(when - time(NULL)) < 60;
}

static void system_v(void)
{
    struct semid_ds semaphores;
    int id = semget(IPC_PRIVATE, 3, 0640);
    EXPECT(!semctl(id, 1, SETVAL, 5) && !semop(id, &(struct sembuf){1, -2}, 1), "semop: %m");
    EXPECT(semtimedop(id, &(struct sembuf){0, -1}, 1, &(struct timespec){0, 1000}) && errno == EAGAIN, "timed: %m");
    EXPECT(semctl(id, 1, GETVAL) == 3 && !semctl(id, 0, IPC_STAT, &semaphores), "semctl: %m");
    EXPECT(semaphores.sem_nsems == 3 && is_now(semaphores.sem_ctime) && semaphores.sem_perm.mode == 0640, "semid_ds");
    semctl(id, 0, IPC_RMID);

    struct msqid_ds queue;
    struct { long type; char text[8]; } message = {9, "nine"}, other = {4, "four"};
    id = msgget(IPC_PRIVATE, 0600);
    EXPECT(!msgsnd(id, &message, 5, 0) && !msgsnd(id, &other, 5, 0) && !msgctl(id, IPC_STAT, &queue), "msgsnd: %m");
    EXPECT(queue.msg_qnum == 2 && queue.msg_lspid == getpid() && is_now(queue.msg_stime), "msqid_ds");
    EXPECT(msgrcv(id, &message, 8, -5, 0) == 5 && message.type == 4 && !strcmp(message.text, "four"), "msgrcv: %m");
    msgctl(id, IPC_RMID, NULL);

    struct shmid_ds segment;
    id = shmget(IPC_PRIVATE, 3 * PAGE, 0600);
    char *first = shmat(id, NULL, 0), *second = shmat(id, NULL, SHM_RDONLY);
    EXPECT(!shmctl(id, IPC_STAT, &segment) && segment.shm_segsz == 3 * PAGE && segment.shm_nattch == 2, "shmid_ds");
    shmctl(id, IPC_RMID, NULL);
    first[2 * PAGE] = 6;
    EXPECT(second[2 * PAGE] == 6 && !shmdt(first) && !shmdt(second), "shmat: %m");
}

static void on_alarm(int number, siginfo_t *info, void *context)
{
}

static void timers(void)
{
    sigset_t set = {0};
    siginfo_t info;
    timer_t timer;
    struct itimerspec left;
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_ptr = &set};
    EXPECT(!timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create: %m");
    timer_settime(timer, 0, &(struct itimerspec){{70, 8}, {0, 1000}}, NULL);
    EXPECT(sigtimedwait(&set, &info, &(struct timespec){30}) == SIGUSR1 && info.si_ptr == &set, "the timer's signal");
    EXPECT(!timer_gettime(timer, &left) && left.it_interval.tv_sec == 70 && left.it_interval.tv_nsec == 8, "interval");
    sigqueue(getpid(), SIGUSR1, (union sigval){.sival_int = -3});
    EXPECT(sigwaitinfo(&set, &info) == SIGUSR1 && info.si_int == -3 && info.si_pid == getpid(), "the queued signal");

    struct timespec pause = {0, 1000};
    EXPECT(!nanosleep(&pause, &pause) && pause.tv_nsec == 1000, "a sleep that ended wrote what was left");
    handle(SIGALRM, on_alarm, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    EXPECT(nanosleep(&(struct timespec){100}, &pause) && pause.tv_sec > 50 && pause.tv_sec <= 100, "what was left");
    struct itimerval old;
    EXPECT(!setitimer(ITIMER_REAL, &(struct itimerval){0}, &old) && old.it_interval.tv_usec == 2000, "setitimer");
    struct timeval now;
    EXPECT(!gettimeofday(&now, NULL) && is_now(now.tv_sec) && now.tv_usec < 1000000, "gettimeofday");
}

static void accounts(void)
{
    siginfo_t info;
    struct rusage usage;
    struct sysinfo system;
    struct rlimit limit;
    cpu_set_t processors;
    char name[16], copy[4] = "";
    pid_t child = fork();
    if (child == 0)
        _exit(12);
    EXPECT(!waitid(P_PID, child, &info, WEXITED | WNOWAIT) && info.si_pid == child && info.si_status == 12, "waitid");
    EXPECT(wait4(child, NULL, 0, &usage) == child && usage.ru_maxrss > 0 && usage.ru_utime.tv_sec < 5, "wait4");
    EXPECT(!sysinfo(&system) && system.procs && system.totalram >= system.freeram && system.mem_unit, "sysinfo");
    EXPECT(!setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) && !getrlimit(RLIMIT_CORE, &limit) && !limit.rlim_max, "limit");
    EXPECT(!sched_getaffinity(0, sizeof processors, &processors) && CPU_ISSET(sched_getcpu(), &processors), "affinity");
    EXPECT(!prctl(PR_SET_NAME, "renamed") && !prctl(PR_GET_NAME, name) && !strcmp(name, "renamed"), "the name");
    struct iovec to[] = {{copy, 1}, {copy + 1, 2}}, from = {name + 2, 3};
    EXPECT(process_vm_readv(getpid(), to, 2, &from, 1, 0) == 3 && !strcmp(copy, "nam"), "process_vm_readv: %m");
}

static pthread_mutex_t *locks;

static void *hold(void *unused)
{
    pthread_mutex_lock(locks);
    pthread_mutex_lock(locks + 1);
    return NULL;
}

static void hold_and_be_killed(void)
{
    hold(NULL);
    raise(SIGKILL);
}

static void hold_and_crash(void)
{
    hold(NULL);
    __builtin_trap();
}

static void expect_dead_owner(const char *how)
{
    for (pthread_mutex_t *lock = locks; lock < locks + 2; lock++) {
        EXPECT(pthread_mutex_trylock(lock) == EOWNERDEAD, "a lock outlived an owner that %s", how);
        pthread_mutex_consistent(lock);
        pthread_mutex_unlock(lock);
    }
}

static void robust_locks(void)
{
    pthread_t thread;
    pthread_mutexattr_t kind;
    locks = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(locks, &kind);
    pthread_mutex_init(locks + 1, &kind);
    pthread_create(&thread, NULL, hold, NULL);
    pthread_join(thread, NULL);
    expect_dead_owner("returned");
    in_child(hold_and_be_killed);
    expect_dead_owner("was killed");
    in_child(hold_and_crash);
    expect_dead_owner("crashed");
}

static void readable_code(void)
{
#ifdef __aarch64__
    const uint32_t just_return = 0xd65f03c0;
#else
    const uint32_t just_return = 0xc3;
#endif
    personality(personality(0xffffffff) | READ_IMPLIES_EXEC);
    EXPECT(personality(0xffffffff) & READ_IMPLIES_EXEC, "the personality was not kept");
    char *page = map_pages(NULL, 1, RW);
    memcpy(page, &just_return, sizeof just_return);
    __builtin___clear_cache(page, page + sizeof just_return);
    ((void (*)(void))page)();
}

int main(void)
{
    system_v();
    timers();
    accounts();
    robust_locks();
    EXPECT(in_child(readable_code) == 0, "READ_IMPLIES_EXEC has no effect");
    return verdict();
}
