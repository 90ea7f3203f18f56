/* Each via_NAME is one jump to NAME, which the linker sends through a stub. It is never run. */
#ifdef __aarch64__
#define JUMP(name) b name
#else
#define JUMP(name) jmp name@PLT
#endif
#define FUNCTION(name, kind, body) .globl name; .type name, kind; .p2align 4; name: body; .size name, . - name
#define VIA(name) FUNCTION(via_##name, %function, JUMP(name))

    .text
#ifdef LIBRARY
FUNCTION(first, %function, ret)
FUNCTION(second, %function, ret)
FUNCTION(third, %function, ret)
FUNCTION(addressed, %function, ret)
#else
FUNCTION(_start, %function, ret)
    .hidden picked
FUNCTION(picked, %gnu_indirect_function, ret)
VIA(picked)
#ifndef STATIC
VIA(first)
VIA(second)
VIA(third)
VIA(addressed)
/* It looks like a stub, and gives `addressed` a slot in .got, for which there is .plt.got. */
    .p2align 4
not_a_stub:
#if defined __x86_64__
    jmp *addressed@GOTPCREL(%rip)
#elif defined __i386__
    jmp *addressed@GOT(%ebx)
#else
    adrp x0, :got:addressed
    ldr x0, [x0, :got_lo12:addressed]
#endif
#endif
#endif
    .section .note.GNU-stack, "", %progbits
