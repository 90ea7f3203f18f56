/* Every kind of control flow that a C compiler makes. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#define APART __attribute__((noinline))

static volatile int sink;

APART int jump_table(int kind, int x) {
    switch (kind) {
    case 0: x += 3; /* falls through, so that the next case starts in the middle of a block */
    case 1: return x * 7;
    case 2: sink = x; return x - 1;
    case 3: return x ^ sink;
    case 4: sink++;
    case 5: return x << 2;
    case 6: return x / 3;
    default: return -x;
    }
}

APART int computed_goto(const unsigned char *code) {
    static void *const labels[] = {&&stop, &&add, &&twice};
    int value = 1;
    goto *labels[*code++];
add:
    value += 5;
    goto *labels[*code++];
twice:
    value *= 2;
    goto *labels[*code++];
stop:
    return value;
}

APART int is_odd(int n);
APART int is_even(int n) { return n ? is_odd(n - 1) : 1; }
APART int is_odd(int n) { return n ? is_even(n - 1) : 0; }
APART int apply(int (*volatile function)(int), int n) { return function(n); }

APART int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static jmp_buf escape;
APART void dive(int depth) {
    if (depth == 0 && sink != -1) longjmp(escape, 1);
    if (depth > 0) dive(depth - 1);
    sink++;
}

static ucontext_t outer, inner;
APART void coroutine(void) {
    for (int i = 0; i < 3; i++) swapcontext(&inner, &outer);
}

int main(void) {
    static const unsigned char code[] = {1, 2, 2, 1, 1, 2, 0};
    static char stack[1 << 16];
    int numbers[20];
    volatile int sum = 0;
    for (int i = 0; i < 40; i++) sum += jump_table(i % 8, i);
    for (int i = 0; i < 6; i++) sum += computed_goto(code + i);
    sum += apply(is_even, 21);
    for (int i = 0; i < 20; i++) numbers[i] = i * 7 % 20;
    qsort(numbers, 20, sizeof *numbers, compare);
    for (volatile int i = 0; i < 3; i++)
        if (!setjmp(escape)) dive(4);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    for (int i = 0; i < 4; i++) swapcontext(&outer, &inner);
    printf("%d %d\n", sum, numbers[19]);
}
