/* Makes system calls whose arguments and numbers are known. The first argument says which. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Far enough into the file for its page not to be loaded with any other. */
static const struct {
    char before[1 << 18], path[16], after[1 << 18];
} untouched = {.path = "/untouched"};
static int ends[2], arrived;

static void look(int folder, const char *path)
{
    struct stat status;
    syscall(SYS_newfstatat, folder, path, &status, AT_SYMLINK_NOFOLLOW);
}

static void paths(void)
{
    static char from[5000], to[4001];
    char root[] = "/";
    look(77, root);
    look(77, untouched.path);
    look(77, (char *)8);
    if (fork() == 0) {
        look(77, strdup("/child"));
        _exit(0);
    }
    wait(0);
    rename(memset(from, 'a', sizeof from - 1), memset(to, 'b', sizeof to - 1));
}

static void nap(long microseconds)
{
    nanosleep(&(struct timespec){0, microseconds * 1000}, 0);
}

static void long_nap(void)
{
    nap(300000);
}

static void reads(void)
{
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    for (int round = 0; round < 60; round++)
        read(zeros, buffer, round % 3 ? 7 : sizeof buffer);
}

/* The profiler can read nothing meanwhile. */
static void flood(void)
{
    kill(getppid(), SIGSTOP);
    for (int round = 0; round < 1000; round++)
        look(77, "/");
    kill(getppid(), SIGCONT);
}

static void *await_end(void *unused)
{
    char byte;
    __atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST);
    read(ends[0], &byte, 1);
    return 0;
}

/* On one CPU and at one real-time priority, each thread runs until it blocks. */
static void crowd(void)
{
    static pthread_t threads[4100];
    pthread_attr_t small;
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
    pthread_attr_setguardsize(&small, 0);
    pipe(ends);
    for (int index = 0; index < 4100; index++)
        pthread_create(&threads[index], &small, await_end, 0);
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < 4100)
        sched_yield();
    close(ends[1]);
    for (int index = 0; index < 4100; index++)
        pthread_join(threads[index], 0);
}

int main(int count, char **words)
{
    if (!strcmp(words[1], "paths"))
        paths();
    if (!strcmp(words[1], "naps")) {
        for (int round = 0; round < 5; round++)
            nap(10);
        long_nap();
    }
    if (!strcmp(words[1], "reads"))
        reads();
    if (!strcmp(words[1], "flood"))
        flood();
    if (!strcmp(words[1], "crowd"))
        crowd();
    return count > 2 ? atoi(words[2]) : 0;
}
