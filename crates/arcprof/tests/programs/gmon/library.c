/* Calls of entry reach inner 3 times each. With OWN_PROFILE the library starts glibc's profiling. */
#include <unistd.h>

volatile unsigned long library_sink;

/* LD_PROFILE ignores a library that has no PLT of its own. */
static __attribute__((noinline)) void inner(void) { library_sink += getpid(); }

void entry(void) {
    for (int i = 0; i < 3; i++)
        inner();
}

#ifdef OWN_PROFILE
#include <sys/gmon.h>

extern char __ehdr_start[] __attribute__((visibility("hidden")));
extern char etext[] __attribute__((visibility("hidden")));

__attribute__((constructor, no_instrument_function)) static void start(void) {
    monstartup((unsigned long)__ehdr_start, (unsigned long)etext);
}

__attribute__((destructor, no_instrument_function)) static void stop(void) { _mcleanup(); }
#endif
