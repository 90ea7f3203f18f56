// Makes system calls whose numbers and arguments are known.
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) void seek_many(void) {
    for (int i = 0; i < 300; i++) lseek(77, i % 3, SEEK_SET);
}

__attribute__((noinline)) void seek_few(void) {
    for (int i = 0; i < 7; i++) lseek(78, 5, SEEK_END);
}

int main(void) {
    seek_many();
    seek_few();
    return 0;
}
