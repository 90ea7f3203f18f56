// Maps a library between its own code and data, as may happen to a loader that is linked for large
// pages. It allocates 500 bytes after that.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

extern char etext[];
void *volatile kept;

int main(int argc, char **argv) {
    char *gap = (char *)((size_t)etext + 0x100000 & -4096);
    int flags = MAP_PRIVATE | MAP_FIXED_NOREPLACE;
    if (mmap(gap, 4096, PROT_READ | PROT_EXEC, flags, open(argv[1], O_RDONLY), 0) != gap) return 1;
    kept = malloc(500);
}
