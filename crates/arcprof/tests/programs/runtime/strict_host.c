/* Loads plugin.so, enters strict seccomp mode without libc's help, and only then calls it. */
#include <dlfcn.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    void (*run)(int, long) = dlsym(dlopen("./plugin.so", RTLD_LAZY), "plugin_run");
    long failure = SYS_prctl;
    __asm__ volatile("syscall" : "+a"(failure) : "D"(PR_SET_SECCOMP), "S"(SECCOMP_MODE_STRICT) : "rcx", "r11");
    run(5, 1000);
    syscall(SYS_exit, failure != 0);
}
