// Three threads call `middle`, which calls `leaf` three times, and one waits. For each line of input
// it calls `on_request` 1,000 times, and answers with a checksum of all its code and its mappings.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))

APART long leaf(long n) { __asm__ volatile(""); return n + 1; }
APART long middle(long n) { return leaf(leaf(leaf(n))); }
APART void on_request(void) { __asm__ volatile("nop; nop"); }

static void *busy(void *unused) {
    for (long n = 0;; n += 3) assert(middle(n) == n + 3);
    return unused;
}

// With an argument it goes on after EINTR, which a tracer that is killed just then cannot hide.
static void *waiting(void *is_patient) {
    struct epoll_event event;
    for (int set = epoll_create1(0); epoll_wait(set, &event, 1, -1) < 0 && is_patient;) {}
    assert(!"the wait ended");
}

/* It reads through /proc, since a thread may still be unmapping trampolines for a killed recorder. */
static void describe_code(void) {
    FILE *maps = fopen("/proc/self/maps", "r"), *memory = fopen("/proc/self/mem", "r");
    unsigned char page[4096];
    unsigned long sum = 0, count = 0;
    char line[4096], permissions[5];
    for (unsigned char *start, *end; fgets(line, sizeof line, maps);) {
        sscanf(line, "%p-%p %4s", &start, &end, permissions);
        count += strchr(permissions, 'x') || strchr(permissions, 's');
        for (; strncmp(permissions, "r-x", 3) == 0 && start < end; start += sizeof page) {
            long length = pread(fileno(memory), page, sizeof page, (long)start);
            assert(length > 0 || !strchr(line, '/'));
            for (long i = 0; i < length; i++) sum = sum * 31 + page[i];
        }
    }
    fclose(maps), fclose(memory);
    printf("%lx in %lu\n", sum, count);
}

int main(int argc, char **argv) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_t thread;
    for (int i = 0; i < 4; i++) pthread_create(&thread, 0, i ? busy : waiting, argv[1]);
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        for (int i = 0; i < 1000; i++) on_request();
        describe_code();
    }
}
