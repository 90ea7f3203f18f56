// Each `hold_X` keeps a lock until `wait_X` has slept on it for 20 ms.
#include <linux/futex.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <fstream>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>

#define OWN extern "C" __attribute__((noipa))

pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER;
struct {
    long rows[5];
    std::mutex guard;
} table;
std::shared_mutex config;
std::timed_mutex patient;
std::mutex *nameless = new std::mutex;
std::mutex queue;
std::condition_variable filled;

std::atomic<int> waiter;
std::atomic<bool> is_done;
std::thread other;

// Starts the waiter, and returns when that has been in `futex` for 20 ms.
OWN void contend(void (*wait)()) {
    waiter = 0;
    other = std::thread([wait] {
        waiter = gettid();
        wait();
        waiter = 0;
    });
    // A lock's futex is private, unlike any at which a profiler has the thread wait.
    for (std::string call, futex, operation; call != "202" || !(strtol(operation.c_str(), nullptr, 16) & FUTEX_PRIVATE_FLAG); usleep(1000))
        if (int tid = waiter) std::ifstream("/proc/self/task/" + std::to_string(tid) + "/syscall") >> call >> futex >> operation;
    usleep(20000);
}

#define PAIR(name, hold, release, take, give) \
    OWN void wait_##name() { take, give, is_done = true; } \
    OWN void hold_##name() { hold, contend(wait_##name), release, other.join(); }

PAIR(plain, pthread_mutex_lock(&plain), pthread_mutex_unlock(&plain), pthread_mutex_lock(&plain), pthread_mutex_unlock(&plain))
PAIR(member, table.guard.lock(), table.guard.unlock(), table.guard.lock(), table.guard.unlock())
PAIR(nameless, nameless->lock(), nameless->unlock(), nameless->lock(), nameless->unlock())
PAIR(reader, config.lock(), config.unlock(), config.lock_shared(), config.unlock_shared())
PAIR(writer, config.lock_shared(), config.unlock_shared(), config.lock(), config.unlock())
PAIR(second_writer, config.lock(), config.unlock(), config.lock(), config.unlock())
PAIR(timed, patient.lock(), patient.unlock(), (void)patient.try_lock_for(std::chrono::hours(1)), patient.unlock())

// Nobody else takes the mutex, so there is nothing to contend for.
OWN void idle() {
    std::unique_lock lock(queue);
    filled.wait_for(lock, std::chrono::milliseconds(30));
}

int main() {
    for (auto hold : {hold_plain, hold_member, hold_nameless, hold_reader, hold_writer, hold_second_writer, hold_timed}) hold();
    std::thread(idle).join();
    printf("%p\n", (void *)nameless);
}
