// Loads a BPF program under the name that is given, and runs it for so many milliseconds of CPU
// time. With a third argument it says that it has loaded, and waits for its input to end.
#include <linux/bpf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LENGTH = 2000 };

int main(int count, char **words) {
    static struct bpf_insn code[LENGTH] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}};
    for (int i = 1; i < LENGTH - 1; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_XOR | BPF_K, .imm = i};
    code[LENGTH - 1].code = BPF_JMP | BPF_EXIT;
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = LENGTH,
                           .insns = (long)code, .license = (long)"MIT"};
    strcpy(load.prog_name, words[1]);
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (program < 0) return 1;
    char packet[64] = {0};
    if (count > 3 && (write(1, "loaded\n", 7) != 7 || read(0, packet, 1) < 0)) return 2;
    for (clock_t end = clock() + atol(words[2]) * 1000; clock() < end;) {
        union bpf_attr run;
        memset(&run, 0, sizeof run);
        run.test.prog_fd = program, run.test.repeat = 100;
        run.test.data_in = (long)packet, run.test.data_size_in = sizeof packet;
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run)) return 3;
    }
    return 0;
}
