/* A daemon's habits: it closes every descriptor, resets every signal and then opens a file of its
 * own. Exits with 0 if that file holds only what it wrote. */
#include "spin.h"
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

KEEP void work(void) { SPIN(50000000); }

int main(void) {
    for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    int own = open("own", O_RDWR | O_CREAT, 0644);
    work();
    return own != 0 || lseek(own, 0, SEEK_END) != 0;
}
