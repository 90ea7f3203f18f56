/* usage: displaced moved|deleted|memfd [wait]. Runs middle > heavy where their file is not. */
#include "burn.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define HOT KEEP __attribute__((section("hot_text")))
HOT __attribute__((aligned(4096))) void heavy(void) { BURN(0.15); }
HOT void middle(void) { heavy(); NO_TAIL_CALL; }
extern char __start_hot_text[], __stop_hot_text[];

/* As is done to get huge pages for code. */
static void *move(void) {
    size_t size = (__stop_hot_text - __start_hot_text + 4095) & ~4095ul;
    char *copy = memcpy(malloc(size), __start_hot_text, size);
    mmap(__start_hot_text, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(__start_hot_text, copy, size);
    mprotect(__start_hot_text, size, PROT_READ | PROT_EXEC);
    return middle;
}

/* As self-contained programs and JNI loaders do. */
static void *unpack(int in_memory) {
    char path[64] = "./unpacked-XXXXXX";
    int file = in_memory ? memfd_create("unpacked", 0) : mkstemp(path);
    if (in_memory) sprintf(path, "/proc/self/fd/%d", file);
    sendfile(file, open("libdisplaced.so", O_RDONLY), NULL, 1 << 30);
    void *library = dlopen(path, RTLD_NOW);
    close(file);
    unlink(path);
    return dlsym(library, "middle");
}

int main(int argc, char **argv) {
    void (*work)(void) = !strcmp(argv[1], "moved") ? move() : unpack(!strcmp(argv[1], "memfd"));
    if (argc > 2) puts("ready"), fflush(stdout), getchar();
    work();
    work();
    return 0;
}
