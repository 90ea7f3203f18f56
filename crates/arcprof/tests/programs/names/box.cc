// A method whose name holds a namespace, template arguments and an ABI tag, and a decoy.
namespace store {
template <class T> struct Box {
    __attribute__((noinline, abi_tag("v2"))) T get(int rounds) const {
        volatile T sum = 0;
        for (int round = 0; round < rounds; round++) sum = sum + round;
        return sum;
    }
};
struct MailBox {
    __attribute__((noinline)) long get(int rounds) const {
        volatile long sum = 0;
        for (int round = 0; round < rounds; round++) sum = sum - round;
        return sum;
    }
};
}

int main(int count, char **) {
    int rounds = 20000000 * count;
    for (int call = 0; call < 3; call++) store::Box<long>().get(rounds);
    store::MailBox().get(rounds);
}
