# Returns, indirect jumps and indirect calls whose addresses share their low bits, and which carry
# values in flags and registers. It exits with 0 only if each went where it should, and changed nothing.
        .intel_syntax noprefix
        .text
        .macro function name
        .type \name, @function
\name:
        .endm

        # Sets the overflow flag, clears the carry, and fills the registers that a copy may borrow.
        .macro fill
        mov eax, 0x7fffffff
        mov ecx, 2
        mov edx, 3
        add eax, 1
        .endm
        .macro check
        jno wrong
        jc wrong
        cmp eax, 0x80000000
        jne wrong
        cmp ecx, 2
        jne wrong
        cmp edx, 3
        jne wrong
        .endm

        .globl main
        function main
        push rbx
        mov ebx, 10
1:      call outer
        lea rdi, [rip + .Lnear]
        call switch
        call switch
        lea rdi, [rip + .Lfar]
        call switch
        lea rsi, [rip + checks]
        call through_pointer
        lea rsi, [rip + fills]
        call through_pointer
        call skips
        ud2
        dec ebx
        jnz 1b
        xor eax, eax
        pop rbx
        ret
        .size main, . - main

        function wrong
        ud2
        .size wrong, . - wrong

        .balign 256
        function outer
        call inner
2:      check
        lea rax, [rip + 2b]
        cmp rax, [rsp - 8]
        jne wrong
        ret
        .size outer, . - outer

        .balign 256
        function inner
        call fills
2:      check
        lea rax, [rip + 2b]
        cmp rax, [rsp - 8]
        jne wrong
        fill
        ret
        .size inner, . - inner

        function fills
        fill
        ret
        .size fills, . - fills

        function checks
        check
        ret
        .size checks, . - checks

        function through_pointer
        fill
        call rsi
        ret
        .size through_pointer, . - through_pointer

        function skips
        add qword ptr [rsp], 2
        ret
        .size skips, . - skips

        function switch
        fill
        jmp rdi
.Lnear: check
        ret
        .org .Lnear + 65536, 0x90
.Lfar:  check
        nop
        ret
        .size switch, . - switch

        .section .note.GNU-stack, "", @progbits
