// Symbols of many forms, for comparing demanglers. It is compiled and never run.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

struct Base {
    virtual ~Base() {}
    virtual Base *self() { return this; }
    int field;
};
struct Other {
    virtual void act() const volatile & {}
};
struct Derived : Other, virtual Base {
    Derived *self() override { return this; }
    template <class T> operator T *() const { return nullptr; }
    template <class T> bool operator<(T) && { return true; }
    static void *operator new[](std::size_t size) { return ::operator new(size); }
};
typedef float Vector __attribute__((vector_size(16)));
enum class Colour : char { red };

namespace {
int hidden(int (&)[2][3], int (*(*)(char))(long), int (Base::*)() const, int Base::*) { return 0; }
}
long operator""_km(unsigned long long) { return 0; }
void odd(Vector, __int128, char16_t, decltype(nullptr), _Complex double, void (*)() noexcept, ...) {}

template <class T> int (*returns_function(T))(int) { return nullptr; }
template <class T, int N> const T (&returns_array(const T (&array)[N]))[N] { return array; }
template <auto... Values> void values() {}
template <class... T> auto sum(T... items) -> decltype((items + ... + 0)) { return (items + ... + 0); }
template <class T> auto member(T &&a) -> decltype(a.size() > 1 ? &a[0] : nullptr) { return nullptr; }
template <class T> auto cast(T a) -> decltype(static_cast<long>(-a) * sizeof(T), T{a}) { return a; }
template <class T> std::enable_if_t<!std::is_same<T, int>::value> enabled(T) {}
template <template <class...> class Box, class... T> void boxed(Box<T...>, T &&...) {}

thread_local std::string per_thread = "text";

int use() {
    static Derived derived;
    int grid[2][3];
    hidden(grid, nullptr, nullptr, &Base::field);
    (void)static_cast<int *>(derived), (void)(Derived() < 1.5), new Derived[2];
    returns_function('c'), returns_array("text"), sum(1, 2L), cast(1), enabled(1.f);
    values<1, -2L, 3u, true, 'c', Colour::red, nullptr, &Base::field, &use>(), values<>();
    boxed(std::tuple<int, char>(), 1, 'c'), boxed(std::tuple<>());

    std::vector<std::string> words{per_thread};
    member(words);
    std::sort(words.begin(), words.end(), [](auto &a, const auto &b) { return a.size() < b.size(); });
    std::map<int, std::function<int(int)>> table;
    table[0] = [shared = std::make_shared<Derived>()](int n) { return [n] { return n; }(); };
    std::variant<int, char> either;
    return std::visit([](auto value) { return int(value); }, either);
}
