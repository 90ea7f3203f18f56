// Calls each function of shapes.S 1,000 times, and checks its results.
#include <assert.h>

typedef long unary(long);
typedef long with_callee(long, unary *);
unary one_byte, increment, reads_global, loops_to_entry, loops_to_second_byte,
    loops_within_the_patch, loops_through_a_table, calls_at_once, jumps_short, jumps_if_odd,
    keeps_registers, has_no_room, has_one_byte_only, has_no_padding;
with_callee calls_its_argument, jumps_to_its_argument, jumps_to_a_caller;
extern char after_the_call[];

int main(void) {
    with_callee *volatile indirect = jumps_to_its_argument;
    for (long i = 0; i < 1000; i++) {
        one_byte(0);
        has_no_room(0);
        has_one_byte_only(0);
        assert(has_no_padding(i) == i);
        assert(reads_global(0) == 7);
        assert(loops_to_entry(5) == 0 && loops_to_second_byte(5) == 0);
        assert(loops_within_the_patch(5) == 0 && loops_through_a_table(5) == 0);
        assert(calls_at_once(0) == (long)after_the_call);
        assert(calls_its_argument(i, increment) == i + 1);
        assert(jumps_short(i) == i + 3);
        assert(jumps_if_odd(i) == i + i % 2);
        assert(indirect(i, increment) == i + 1);
        assert(jumps_to_a_caller(i, increment) == i + 1);
        assert(keeps_registers(i) == i + 122);
    }
}
