/* usage: exclusive ROUNDS. Four threads add to shared words with exclusive loads and stores. Each
   function counts its own instructions as it goes, and the program prints those counts. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>

long add(long *), add_if_equal(long *, long), add_to_pair(long *, long);
__asm__(".text\n"
        ".type add, @function\n add: mov x9, #3\n"
        "1: ldaxr x1, [x0]\n add x9, x9, #5\n add x1, x1, #1\n stlxr w2, x1, [x0]\n cbnz w2, 1b\n"
        "  mov x0, x9\n ret\n .size add, . - add\n"
        /* It leaves the sequence early if the word has another value. */
        ".type add_if_equal, @function\n add_if_equal: mov x9, #3\n"
        "1: ldaxr x2, [x0]\n add x9, x9, #4\n cmp x2, x1\n b.ne 2f\n"
        "  add x9, x9, #4\n add x2, x2, #1\n stlxr w3, x2, [x0]\n cbnz w3, 1b\n"
        "2: mov x0, x9\n ret\n .size add_if_equal, . - add_if_equal\n"
        /* One load with two stores, as compilers make for 128 bits. */
        ".type add_to_pair, @function\n add_to_pair: mov x9, #3\n"
        "1: ldaxp x2, x3, [x0]\n add x9, x9, #3\n tbnz x1, #0, 3f\n"
        "  add x9, x9, #4\n add x2, x2, #1\n stlxp w4, x2, x3, [x0]\n cbnz w4, 1b\n"
        "2: mov x0, x9\n ret\n"
        "3: add x9, x9, #5\n add x3, x3, #1\n b 4f\n"
        "4: stlxp w4, x2, x3, [x0]\n cbnz w4, 1b\n add x9, x9, #2\n b 2b\n"
        ".size add_to_pair, . - add_to_pair\n");

static long rounds, *words, counts[3];

static void *work(void *unused) {
    long own[3] = {0};
    for (long i = 0; i < rounds; i++) {
        own[0] += add(&words[0]);
        own[1] += add_if_equal(&words[1], words[1] + i % 2);
        own[2] += add_to_pair(&words[2], i);
    }
    for (int i = 0; i < 3; i++) __atomic_add_fetch(&counts[i], own[i], __ATOMIC_RELAXED);
    return unused;
}

static void on_segv(int signal) { mprotect(words, 1, PROT_READ | PROT_WRITE); }

static void on_alarm(int signal) {
    static int alarms;
    if (++alarms < 30) setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, 0);
}

int main(int argc, char **argv) {
    pthread_t threads[4];
    rounds = atol(argv[1]);
    /* The first store faults, in the middle of a sequence. */
    words = mmap(0, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_segv);
    counts[1] = add_if_equal(&words[1], 0);
    signal(SIGALRM, on_alarm);
    raise(SIGALRM);
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    printf("[%ld, %ld, %ld]\n", counts[0], counts[1], counts[2]);
    return words[0] != 4 * rounds || words[2] + words[3] != 4 * rounds;
}
