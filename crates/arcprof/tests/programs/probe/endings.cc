// Calls that end in every way, and values that are hard to read. The arguments choose scenes.
#include "spin.h"
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <sys/mman.h>
#include <sys/time.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

// An emulator makes only a share of the millions of calls.
#ifndef DIVISOR
#define DIVISOR 1
#endif

static jmp_buf landing;
static ucontext_t fibers[3];
static std::atomic<long> ticks;

extern "C" {
KEEP long plain(long n, long m) { return n + m; }
KEEP int throws(int n) {
    if (n % 2) throw n;
    return n;
}
KEEP int jumps(int n) {
    if (n % 2) longjmp(landing, 1);
    return n;
}
KEEP int nap(int ms) { return usleep(ms * 1000) + ms; }
int (*volatile pointer)(int) = nap;
KEEP int tail_direct(int ms) { return nap(ms); }
KEEP int tail_pointer(int ms) { return pointer(ms); }
KEEP int tail_library(int ms) { return usleep(ms * 1000); }
KEEP int yields(int id) {
    swapcontext(&fibers[id], &fibers[0]);
    return id * 10;
}
KEEP int looks_at(const long *number, const char *text) { return number == (void *)text; }
}

static void fiber(int id) { yields(id); }

static void play(std::string scene) {
    if (scene == "unwinding") {
        for (int n = 0; n < 10; n++) try { throws(n); } catch (int) {}
        for (volatile int n = 0; n < 10; n = n + 1)
            if (!setjmp(landing)) jumps(n);
    } else if (scene == "tails") {
        tail_direct(20), tail_pointer(30), tail_library(40);
        usleep(1000000);
    } else if (scene == "fibers") {
        for (int id : {1, 2}) {
            getcontext(&fibers[id]);
            fibers[id].uc_stack = {malloc(1 << 16), 0, 1 << 16};
            fibers[id].uc_link = &fibers[0];
            makecontext(&fibers[id], (void (*)())fiber, 1, id);
        }
        for (int id : {1, 2, 1, 2}) swapcontext(&fibers[0], &fibers[id]);
    } else if (scene == "busy") {
        signal(SIGALRM, [](int) { plain(ticks++, 2); });
        itimerval often = {{0, 200}, {0, 200}}, never = {};
        setitimer(ITIMER_REAL, &often, nullptr);
        std::vector<std::thread> threads;
        for (int i = 0; i < 4; i++)
            threads.emplace_back([] { for (long n = 0; n < 500000 / DIVISOR; n++) plain(n, 1); });
        for (auto &thread : threads) thread.join();
        setitimer(ITIMER_REAL, &never, nullptr);
        fprintf(stderr, "ticks %ld\n", ticks.load());
    } else if (scene == "unheard") {
        plain(0, 1);
        kill(getppid(), SIGSTOP);
        for (long n = 1; n < 1000000 / DIVISOR; n++) plain(n, 1);
        kill(getppid(), SIGCONT);
    } else if (scene == "pointers") {
        auto *page = (long *)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 'a';
        // Long enough for the page to be read directly.
        for (int i = 0; i < 100; i++) looks_at(page, (char *)page), usleep(1000);
        mprotect(page, 4096, PROT_NONE);
        looks_at((long *)8, (char *)-1);
        munmap(page, 4096);
        looks_at(page, (char *)page);
    } else if (scene == "race") {
        auto *page = (long *)0x200000000;
        std::atomic<bool> is_over;
        is_over = false;
        std::thread reader([&] { while (!is_over) looks_at(page, (char *)page); });
        for (int i = 0; i < (DIVISOR == 1 ? 40 : 6); i++) {
            mmap(page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
            *page = 'a';
            usleep(i % 2 ? 25000 : 100);
            munmap(page, 4096);
        }
        is_over = true;
        reader.join();
    }
}

int main(int, char **argv) {
    while (*++argv) play(*argv);
}
