// Sets the GS base, as Wine does, and checks that nothing writes through it.
#include <asm/prctl.h>
#include <assert.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noinline)) void work(void) { __asm__ volatile("nop; nop"); }
static char area[2 << 20];

int main(void) {
    assert(syscall(SYS_arch_prctl, ARCH_SET_GS, area + 4096) == 0);
    for (int i = 0; i < 100; i++) work();
    for (unsigned i = 0; i < sizeof area; i++) assert(area[i] == 0);
    char *base;
    syscall(SYS_arch_prctl, ARCH_GET_GS, &base);
    assert(base == area + 4096);
}
