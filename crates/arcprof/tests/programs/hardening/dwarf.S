/* `main` has a parameter `x`, whose debug information is at fault in the way that -D chooses. */
    .text
    .globl main
    .type main, @function
main:
    xor %eax, %eax
    ret
end:
    .size main, end - main
    .section .note.GNU-stack, "", @progbits

#define UNIT 1
#define FUNCTION 2
#define PARAMETER 3
#define UNION 4
#define MEMBER 5
#define NAMESPACE 6
#define BYTE 7

    .section .debug_abbrev
    .byte UNIT, 0x11, 1, /* language */ 0x13, 0x0b, /* low_pc, high_pc */ 0x11, 1, 0x12, 1, 0, 0
    .byte FUNCTION, 0x2e, 1, /* name */ 3, 8, 0x11, 1, 0x12, 1, 0, 0
    .byte PARAMETER, 5, 0, 3, 8, /* type */ 0x49, 0x13, /* location */ 2, 0x18, 0, 0
    .byte UNION, 0x17, 1, /* byte_size */ 0x0b, 0x0b, 0, 0
    .byte MEMBER, 0x0d, 0, 0x49, 0x13, 0, 0
    .byte NAMESPACE, 0x39, 1, 3, 8, 0, 0
    .byte BYTE, 0x24, 0, 3, 8, 0x0b, 0x0b, /* encoding */ 0x3e, 0x0b, 0, 0, 0

/* A union of two unnamed members, which is 13 bytes long. */
.macro union_of type
    .byte UNION, 1, MEMBER
    .long \type - unit
    .byte MEMBER
    .long \type - unit
    .byte 0
.endm

    .section .debug_info
unit:
    .long last - unit - 4
    .short 4
    .long 0
    .byte 8, UNIT, /* C++ */ 4
    .quad main, end
byte:
    .byte BYTE
    .asciz "small"
    .byte 1, /* unsigned */ 7

#if defined HOLDS_ITSELF
type:
    union_of type
#elif defined DOUBLES
1:  union_of byte
    .rept 44
2:  union_of (2b - 13)
    .endr
    type = . - 13
#else
    type = byte
#endif

    .byte FUNCTION
    .asciz "main"
    .quad main, end
#ifdef BROKEN_ENTRY
    .byte 99
#endif
x:
    .byte PARAMETER
    .asciz "x"
    .long type - unit
    .uleb128 4f - 3f
3:
#ifdef LOCATED_BY_ITSELF
    .rept 20
    .byte /* GNU_variable_value */ 0xfd
    .long x - unit
    .endr
#else
    .byte /* reg5 */ 0x55
#endif
4:  .byte 0

#ifdef NESTED
    .rept 100000
    .byte NAMESPACE
    .asciz "space"
    .endr
    .fill 100000
#endif
    .byte 0
last:
