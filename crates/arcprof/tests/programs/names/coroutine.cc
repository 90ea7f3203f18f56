// All the time is in the body of a coroutine.
#include <coroutine>

#include "spin.h"

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
};

namespace net {
__attribute__((noinline)) Task serve(int rounds) {
    SPIN(rounds);
    co_return;
}
}

int main() { net::serve(200000000).handle.resume(); }
