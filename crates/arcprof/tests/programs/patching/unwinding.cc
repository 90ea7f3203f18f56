// Leaves functions in every unusual way, 100 times each, and prints what it sees of itself.
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <execinfo.h>
#include <fstream>
#include <iostream>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline))

static int destroyed, handled;
struct Guard {
    ~Guard() { destroyed++; }
};
static std::jmp_buf landing;
static ucontext_t outer, inner;

APART void thrower() { throw std::runtime_error("thrown"); }
APART void guarded() { Guard guard; thrower(); }
APART void jumper() { std::longjmp(landing, 1); }
APART void yielder() { swapcontext(&inner, &outer); __asm__ volatile(""); }
APART void coroutine() { for (;;) yielder(); }
APART void in_handler() { handled++; }
APART void handler(int) { in_handler(); __asm__ volatile(""); }
APART int depth() { void *frames[64]; return backtrace(frames, 64); }
APART void *sleeper(void *) { Guard guard; for (;;) pause(); }

int main() {
    static char stack[1 << 16];
    getcontext(&inner);
    inner.uc_stack = {stack, 0, sizeof stack};
    makecontext(&inner, coroutine, 0);
    std::signal(SIGUSR1, handler);
    static int caught, frames;
    for (static int i; i < 100; i++) {
        try { guarded(); } catch (const std::exception &) { caught++; }
        if (!setjmp(landing)) jumper();
        swapcontext(&outer, &inner);
        std::raise(SIGUSR1);
        frames += depth();
    }
    pthread_t thread;
    pthread_create(&thread, nullptr, sleeper, nullptr);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    std::printf("%d %d %d %d\n", caught, destroyed, handled, frames);

    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);)
        for (auto field : {"TracerPid", "SigBlk", "SigCgt", "SigIgn", "Threads"})
            if (line.rfind(field, 0) == 0) std::puts(line.c_str());
    std::printf("next descriptor: %d\n", dup(0));
}
