/* Each wait must time out, and no sooner than it was asked to, while ignored signals keep coming. */
#include "pester.h"
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <time.h>

enum { MS = 150 };

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* Sockets count in the kernel's ticks, and may be one early. */
#define TIMES_OUT(call, error) do { \
        double start = now_ms(); \
        long result = call; \
        assert(error ? result == -1 && errno == error : result == 0); \
        assert(now_ms() - start >= MS - 10); \
    } while (0)

int main(void) {
    mark();
    pester();
    struct timespec limit = {0, MS * 1000000};
    struct epoll_event event;
    TIMES_OUT(epoll_wait(epoll_create1(0), &event, 1, MS), 0);
    TIMES_OUT(syscall(SYS_epoll_pwait2, epoll_create1(0), &event, 1, &limit, 0, 8), 0);

    sigset_t never;
    sigemptyset(&never);
    sigaddset(&never, SIGUSR2);
    TIMES_OUT(sigtimedwait(&never, 0, &limit), EAGAIN);

    int semaphore = semget(IPC_PRIVATE, 1, 0600);
    TIMES_OUT(semtimedop(semaphore, &(struct sembuf){.sem_op = -1}, 1, &limit), EAGAIN);
    semctl(semaphore, 0, IPC_RMID);

    /* A kernel or a sandbox may lack these two. */
    aio_context_t context = 0;
    if (!syscall(SYS_io_setup, 2, &context)) {
        struct io_event events[2];
        TIMES_OUT(syscall(SYS_io_getevents, context, 1, 1, events, &limit), 0);
        struct iocb ready = {.aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = 1, .aio_buf = POLLOUT};
        assert(syscall(SYS_io_submit, context, 1, &(struct iocb *){&ready}) == 1);
        TIMES_OUT(syscall(SYS_io_getevents, context, 2, 2, events, &limit) != 1, 0);
    }
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 2, &layout);
    if (ring >= 0) {
        struct io_uring_getevents_arg wait = {.ts = (long)&limit};
        int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
        TIMES_OUT(syscall(SYS_io_uring_enter, ring, 0, 1, flags, &wait, sizeof wait), ETIME);
        /* An entry that does nothing, and tells nobody. */
        struct io_uring_sqe *entry = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
        entry->flags = IOSQE_CQE_SKIP_SUCCESS;
        char *queue = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
        *(unsigned *)(queue + layout.sq_off.tail) = 1;
        TIMES_OUT(syscall(SYS_io_uring_enter, ring, 1, 1, flags, &wait, sizeof wait) != 1, 0);
    }

    static char bytes[4 << 20];
    int ends[2];
    struct timeval time = {0, MS * 1000};
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &time, sizeof time);
    TIMES_OUT(read(ends[0], bytes, 1), EAGAIN);
    TIMES_OUT(write(ends[0], bytes, sizeof bytes) <= 0, 0);
    TIMES_OUT(write(ends[0], bytes, sizeof bytes), EAGAIN);
    /* One datagram, where two are awaited. */
    struct iovec part = {bytes, 1};
    struct mmsghdr messages[] = {{{.msg_iov = &part, .msg_iovlen = 1}}, {{.msg_iov = &part, .msg_iovlen = 1}}};
    assert(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && write(ends[1], bytes, 1) == 1);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time);
    TIMES_OUT(recvmmsg(ends[0], messages, 2, 0, 0) != 1, 0);
    TIMES_OUT(recvmmsg(ends[0], messages, 2, 0, 0), EAGAIN);
    puts("ok");
}
