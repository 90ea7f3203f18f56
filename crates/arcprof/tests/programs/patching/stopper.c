// Stops a child that keeps loading a plugin, and meanwhile starts a program.
#include <assert.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    pid_t child = fork();
    while (child == 0) dlclose(dlopen("./a.so", RTLD_NOW));
    for (int round = 0; round < 30; round++) {
        usleep(1000);
        kill(child, SIGSTOP);
        waitpid(child, 0, WUNTRACED);
        assert(system("exit 0") == 0);
        kill(child, SIGCONT);
    }
    kill(child, SIGKILL);
}
