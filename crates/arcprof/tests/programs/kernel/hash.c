// Has the kernel compute the hash that is named, for so many milliseconds of CPU time.
#include <linux/if_alg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static char data[1 << 16];

int main(int count, char **words) {
    struct sockaddr_alg address = {.salg_family = AF_ALG, .salg_type = "hash"};
    strcpy((char *)address.salg_name, words[1]);
    int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
    if (bind(algorithm, (struct sockaddr *)&address, sizeof address)) return 1;
    int hash = accept(algorithm, NULL, NULL);
    while (clock() < atol(words[2]) * 1000)
        if (write(hash, data, sizeof data) != sizeof data) return 2;
    return 0;
}
