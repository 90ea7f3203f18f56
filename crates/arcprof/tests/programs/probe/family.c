/* usage: family MODE. Calls `work` from threads, children and a library that is loaded late. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

long total;
__attribute__((noipa)) long work(long who, long round) { return __atomic_add_fetch(&total, 1, __ATOMIC_RELAXED) > 0 ? round : -1; }
__attribute__((noipa)) long nested(long depth) { return depth ? work(-1, nested(depth - 1)) + 1 : 0; }

static void *rounds(void *who) {
    for (long round = 0; round < 200; round++)
        if (work((long)who, round) != round) abort();
    return 0;
}

static volatile int must_end;
static void *until_told(void *who) {
    for (long round = 0; !must_end; round++) {
        if (work((long)who, round) != round) abort();
        if (round % 16 == 0) usleep(500);
    }
    return 0;
}

static void tick(int signal) {}

int main(int argc, char **argv) {
    pthread_t threads[4];
    int serves = !strcmp(argv[1], "serve");
    if (!strcmp(argv[1], "child")) return rounds((void *)6), 0;
    if (!strcmp(argv[1], "nested")) return nested(100) != 100;
    if (!strcmp(argv[1], "plugin")) {
        for (int round = 0; round < 2; round++) {
            void *library = dlopen("./plugin.so", RTLD_NOW);
            ((int (*)(int))dlsym(library, "plugged"))(round);
            dlclose(library);
        }
        return 0;
    }
    if (!serves) {
        signal(SIGALRM, tick);
        setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } }, 0);
    }
    for (long who = 0; who < 4; who++) pthread_create(&threads[who], 0, serves ? until_told : rounds, (void *)who);
    if (serves) { /* until standard input ends; an interrupted wait is a failure */
        struct epoll_event event = { EPOLLIN };
        int poller = epoll_create1(0);
        epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
        puts("ready"), fflush(stdout);
        if (epoll_wait(poller, &event, 1, -1) != 1) return 1;
        must_end = 1;
    } else {
        if (!fork()) rounds((void *)5), _exit(0);
        if (!vfork()) execl(argv[0], argv[0], "child", NULL), _exit(1);
        for (int status; wait(&status) > 0;)
            if (status) return 1;
    }
    for (int who = 0; who < 4; who++) pthread_join(threads[who], 0);
    return serves ? 0 : 7;
}
