/* What only people write. `main` returns 0 if all of it worked. */
.macro function name
        .globl \name
        .type \name, @function
\name:
.endm
        .text
function main
        push    %rbx
        xor     %ebx, %ebx
1:      mov     %ebx, %edi
        call    table_inside
        call    skips_prefix
        call    counts_down
        push    $0
        call    pops_argument
        call    calls_over_data
        cmp     $'i', %al
        jne     9f
        call    reads_constant
        cmp     $0xc3c3, %eax
        jne     9f
        call    keeps_red_zone
        jnz     9f
        call    falls_through
        call    cramped
        inc     %ebx
        cmp     $2, %ebx
        jne     1b
        xor     %eax, %eax
        pop     %rbx
        ret
9:      ud2

function table_inside
        lea     2f(%rip), %rax
        movslq  (%rax,%rdi,4), %rdx
        add     %rdx, %rax
        jmp     *%rax
2:      .long   3f - 2b, 4f - 2b
3:      push    %rax
        call    getpid@PLT
        pop     %rax
4:      ret

function skips_prefix
        test    %ebx, %ebx
        jz      1f
        lock
1:      incl    counter(%rip)
        ret

function counts_down
        mov     $5, %ecx
1:      jrcxz   2f
        loop    1b
2:      ret

function pops_argument
        ret     $8

function calls_over_data
        call    1f
        .asciz  "inline"
1:      pop     %rax
        movzbl  (%rax), %eax
        ret

function reads_constant
        movzwl  1f(%rip), %eax
        ret
1:      .byte   0xc3, 0xc3

function keeps_red_zone
        movq    $77, -8(%rsp)
        lea     1f(%rip), %rax
        jmp     *%rax
1:      cmpq    $77, -8(%rsp)
        ret

function falls_through
        nop
function fallen_into
        ret

/* Its returns from outside leave no room for a long jump. */
function cramped
        push    %rbx
        mov     getpid@GOTPCREL(%rip), %rbx
        call    *%rbx
        call    *%rbx
        pop     %rbx
        ret
function last
        ret

        .lcomm counter, 4
        .section .note.GNU-stack, "", @progbits
