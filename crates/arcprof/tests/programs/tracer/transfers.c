/* Each transfer to a slow reader must move all its bytes, in order, while ignored signals keep coming. */
#include "pester.h"
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <sys/wait.h>

enum { SIZE = 1 << 20, ROUNDS = 5 };
static char bytes[SIZE], copy[SIZE];

static void read_slowly(int from) {
    for (int round = 0; round < ROUNDS; round++) {
        for (int at = 0; at < SIZE; at += SIZE / 16) {
            usleep(2000);
            assert(recv(from, copy + at, SIZE / 16, MSG_WAITALL) == SIZE / 16);
        }
        assert(!memcmp(bytes, copy, SIZE));
    }
    for (int at = 0; at < SIZE; at += SIZE / 16) usleep(2000), write(from, bytes + at, SIZE / 16);
    /* The writer is left in the middle of a call. */
    read(from, copy, SIZE / 16);
    usleep(20000);
}

static void send_datagrams(void) {
    enum { COUNT = 64, EACH = SIZE / COUNT };
    int ends[2], status;
    assert(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    pid_t reader = fork();
    for (int i = 0; !reader; i++) {
        if (i == COUNT) _exit(0);
        usleep(1000);
        assert(read(ends[1], copy, SIZE) == EACH && !memcmp(copy, bytes + i * EACH, EACH));
    }
    struct iovec parts[COUNT];
    struct mmsghdr messages[COUNT];
    for (int i = 0; i < COUNT; i++) {
        parts[i] = (struct iovec){bytes + i * EACH, EACH};
        messages[i] = (struct mmsghdr){{.msg_iov = &parts[i], .msg_iovlen = 1}};
    }
    assert(sendmmsg(ends[0], messages, COUNT, 0) == COUNT);
    assert(waitpid(reader, &status, 0) == reader && status == 0);
}

/* A stream takes messages in parts. */
static void send_messages(void) {
    int ends[2], status;
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pid_t reader = fork();
    for (int at = 0; !reader; at += SIZE / 16) {
        if (at == SIZE) _exit(memcmp(bytes, copy, SIZE) != 0);
        usleep(2000);
        assert(recv(ends[1], copy + at, SIZE / 16, MSG_WAITALL) == SIZE / 16);
    }
    struct iovec parts[] = {{bytes, 7}, {bytes + 7, SIZE / 2 - 7}, {bytes + SIZE / 2, SIZE / 2}};
    struct mmsghdr messages[] = {{{.msg_iov = parts, .msg_iovlen = 2}}, {{.msg_iov = parts + 2, .msg_iovlen = 1}}};
    assert(sendmmsg(ends[0], messages, 2, 0) == 2);
    assert(messages[0].msg_len == SIZE / 2 && messages[1].msg_len == SIZE / 2);
    assert(waitpid(reader, &status, 0) == reader && status == 0);
}

/* The call must also leave no error in the socket. */
static void receive_datagrams(int timeout_seconds) {
    enum { COUNT = 16, EACH = 100 };
    int ends[2], status, error;
    assert(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){timeout_seconds}, sizeof(struct timeval));
    pid_t writer = fork();
    for (int i = 0; !writer; i++) {
        if (i == COUNT) _exit(0);
        usleep(5000);
        write(ends[1], bytes + i * EACH, EACH);
    }
    struct iovec parts[COUNT];
    struct mmsghdr messages[COUNT];
    for (int i = 0; i < COUNT; i++) {
        parts[i] = (struct iovec){memset(copy + i * EACH, 0, EACH), EACH};
        messages[i] = (struct mmsghdr){{.msg_iov = &parts[i], .msg_iovlen = 1}};
    }
    assert(recvmmsg(ends[0], messages, COUNT, 0, 0) == COUNT && !memcmp(copy, bytes, COUNT * EACH));
    assert(!getsockopt(ends[0], SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) && error == 0);
    assert(waitpid(writer, &status, 0) == writer && status == 0);
}

int main(void) {
    mark();
    pester();
    signal(SIGPIPE, SIG_IGN);
    for (unsigned i = 0; i < SIZE; i++) bytes[i] = i * 2654435761u >> 24;
    send_datagrams();
    send_messages();
    receive_datagrams(0);
    receive_datagrams(60);
    int ends[2], pipe_ends[2], file = memfd_create("", 0), status;
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pid_t reader = fork();
    if (!reader) read_slowly(ends[1]), _exit(0);
    close(ends[1]);

    assert(write(ends[0], bytes, SIZE) == SIZE);
    struct iovec parts[] = {{bytes, 7}, {bytes + 7, 0}, {bytes + 7, SIZE / 2 - 7}, {bytes + SIZE / 2, SIZE / 2}};
    assert(writev(ends[0], parts, 4) == SIZE);
    assert(sendmsg(ends[0], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 4}, 0) == SIZE);
    assert(write(file, bytes, SIZE) == SIZE);
    off_t offset = 0;
    assert(sendfile(ends[0], file, &offset, 2 * SIZE) == SIZE && offset == SIZE);
    assert(!pipe(pipe_ends) && fcntl(pipe_ends[1], F_SETPIPE_SZ, SIZE) == SIZE);
    assert(write(pipe_ends[1], bytes, SIZE) == SIZE);
    assert(splice(pipe_ends[0], 0, ends[0], 0, 2 * SIZE, 0) == SIZE);

    struct iovec halves[] = {{copy, SIZE / 2}, {copy + SIZE / 2, SIZE / 2}};
    assert(recvmsg(ends[0], &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, MSG_WAITALL) == SIZE);
    assert(!memcmp(bytes, copy, SIZE));
    long last = write(ends[0], bytes, SIZE);
    assert(last > 0 && last < SIZE);
    assert(waitpid(reader, &status, 0) == reader && status == 0);
    puts("ok");
}
