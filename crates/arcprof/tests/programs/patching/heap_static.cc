// Its `operator new` puts a header before each block, and its `delete` is inlined.
#include "spin.h"
#include <cstdio>
#include <cstdlib>

KEEP void *operator new(size_t size) { return (char *)malloc(size + 16) + 16; }
void operator delete(void *block) noexcept { free((char *)block - 16); }

void *volatile kept;

extern "C" {
KEEP __attribute__((flatten)) void with_header() { operator delete(kept = operator new(1000)); }

// The stream, and its buffer.
KEEP void by_stdio() {
    FILE *file = fopen("/dev/null", "w");
    fprintf(file, "%p", kept), fclose(file);
    NO_TAIL_CALL;
}
}

int main() { with_header(), by_stdio(); }
