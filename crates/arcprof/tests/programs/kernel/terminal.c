// Usage: terminal TEXT KEYS [TEXT KEYS]... -- COMMAND...
// Runs the command in a terminal, and types each set of keys once the text before it is on the
// screen. Prints all that the command wrote, and returns its status.
#define _GNU_SOURCE
#include <poll.h>
#include <pty.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char seen[1 << 22];

int main(int count, char **words) {
    int command = 1, terminal, status;
    while (strcmp(words[command++], "--")) continue;
    struct winsize size = {.ws_row = 40, .ws_col = 200};
    if (!forkpty(&terminal, NULL, NULL, &size)) return execvp(words[command], words + command);
    for (long step = 1, length = 0, more, quiet = 0;;) {
        if (!poll(&(struct pollfd){terminal, POLLIN}, 1, 200)) {
            if (++quiet > 100) return 124;
            // Only a screen of a new size is drawn whole.
            size.ws_col ^= 1;
            ioctl(terminal, TIOCSWINSZ, &size);
            continue;
        }
        if ((more = read(terminal, seen + length, sizeof seen - length)) <= 0) break;
        write(1, seen + length, more);
        length += more;
        if (step + 2 < command && memmem(seen, length, words[step], strlen(words[step]))) {
            write(terminal, words[step + 1], strlen(words[step + 1]));
            step += 2, length = 0;
        }
    }
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 125;
}
