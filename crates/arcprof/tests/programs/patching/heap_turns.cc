// Processes and threads that take turns, with an `operator new` that puts a header before its blocks.
#include "spin.h"
#include <cstdlib>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

void *operator new(size_t size) { return (char *)malloc(size + 16) + 16; }
void operator delete(void *block) noexcept { free((char *)block - 16); }

void *volatile kept;

extern "C" {
KEEP void in_child() { kept = malloc(100000000); }
KEEP void in_parent() { free(kept = malloc(70000000)); }
KEEP void with_header() { operator delete(kept = operator new(1000)); }

KEEP void across_vfork() {
    void *block = kept = malloc(5000);
    if (!vfork()) _exit(0);
    wait(nullptr), free(block);
}

KEEP void *busy(void *) {
    for (int i = 0; i < 1000000; i++) free(kept = malloc(200));
    return nullptr;
}

KEEP void *calm(void *) {
    for (int i = 0; i < 100; i++) kept = malloc(24);
    return nullptr;
}
}

int main() {
    across_vfork(), with_header();
    for (int i = 0; i < 3; i++) {
        if (!fork()) in_child(), _exit(0);
        wait(nullptr), in_parent();
    }
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        pthread_create(&thread, nullptr, i ? calm : busy, nullptr), pthread_join(thread, nullptr);
    }
}
