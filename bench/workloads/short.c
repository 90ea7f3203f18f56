// Runs for some 30 ms, in many parts of libc and in the kernel.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 40000, LENGTH = 32 };

static int compare(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

int main(void) {
    static char *texts[COUNT], zeros[8192];
    int file = open("/dev/zero", O_RDONLY);
    for (int i = 0; i < COUNT; i++) {
        texts[i] = malloc(LENGTH);
        if (!texts[i] || read(file, zeros, sizeof zeros) < 0) return 1;
        snprintf(texts[i], LENGTH, "%d %f", rand(), i / 3.0);
    }
    qsort(texts, COUNT, sizeof *texts, compare);
    for (int i = 0; i < COUNT; i++) free(texts[i]);
    return 0;
}
