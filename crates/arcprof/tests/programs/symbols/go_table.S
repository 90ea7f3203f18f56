/* Go's table for two functions, in the layout of the release 1.VERSION, for 64-bit x86.
   The second function has a frame of 24 bytes, and from +8 to +12 an inlined call.
   With LINES, the first has so many bytes, each on a line of its own. */
    .text
    .globl _start
_start:
#ifdef LINES
first:  .fill LINES, 1, 0x90
#else
first:  .fill 16, 1, 0x90
#endif
second: .fill 16, 1, 0x90
end:

#if VERSION >= 18
#define ENTRY(at) .long at - _start
#define OFFSET .long
#else
#define ENTRY(at) .quad at
#define OFFSET .quad
#endif
#if VERSION < 16
#define names table
#define values table
#define file_names table
#define records table
#else
#define records index
#endif

    .section .gopclntab, "a"
    .p2align 3
table:
#if VERSION < 16
    .long 0xfffffffb
#elif VERSION < 18
    .long 0xfffffffa
#else
    .long 0xfffffff0 + VERSION / 20
#endif
    .byte 0, 0, 1, 8
    .quad 2
#if VERSION >= 16
    .quad 2
#if VERSION >= 18
    .quad 0
#endif
    .quad names - table, files - table, file_names - table, values - table, index - table
#endif
index:
    ENTRY(first);  OFFSET first_record - records
    ENTRY(second); OFFSET second_record - records
    ENTRY(end)
#if VERSION < 16
    .long files - table
#endif

.macro record entry, name, sizes, files, lines, calls, line
    .p2align 3
\entry\()_record:
    ENTRY(\entry)
    .long \name - names, 0, 0, \sizes - values, \files - values, \lines - values, 3 * \calls
#if VERSION >= 16
    .long 0
#endif
#if VERSION >= 20
    .long \line
#endif
    .byte 0, 0, 0, 4 * \calls
    .long 0, 0, call_numbers - values
#if VERSION >= 18
    .long -1, -1, -1, calls - gofunc
#else
    .p2align 3
    .quad 0, 0, 0, calls
#endif
.endm
    record first, first_name, no_frame, one_file, first_lines, 0, 5
    record second, second_name, frame, two_files, three_lines, 1, 10

#if VERSION >= 16
names:
#endif
first_name: .asciz "main.first"
second_name: .asciz "main.second"
inner_name: .asciz "main.inner"
/* The first file has the number 1 in every layout here. */
files: .long 3, main_go - file_names, inner_go - file_names
#if VERSION >= 16
file_names:
#endif
main_go: .asciz "/src/main.go"
inner_go: .asciz "/src/inner.go"
#if VERSION >= 16
values:
#endif
    .byte 0
/* Pairs of a change of the value, which starts at -1, and a length. 2n adds n; 2n-1 takes n off. */
frame: .byte 2, 4, 48, 11, 47, 1, 0
two_files: .byte 4, 8, 2, 4, 1, 4, 0
#ifdef LINES
no_frame: .uleb128 2, LINES, 0
one_file: .uleb128 4, LINES, 0
first_lines: .byte 4, 1
    .fill LINES - 1, 2, 0x0102
    .byte 0
#else
no_frame: .byte 2, 16, 0
one_file: .byte 4, 16, 0
first_lines: .byte 12, 16, 0
#endif
three_lines: .byte 22, 8, 0xc2, 0x01, 4, 0xbf, 0x01, 4, 0
call_numbers: .byte 0, 8, 2, 4, 1, 4, 0

    .section .rodata
gofunc: .long 0
calls:
#if VERSION >= 20
    .long 0, inner_name - names, 12, 106
#else
    .long 0xffff, 1, 11, inner_name - names, 12
#endif

    .data
    .p2align 3
    .quad table
#if VERSION < 16
    .quad 0, 0, index, 0, 0, 0, 0, 0, 0
#else
    .fill 15, 8, 0
    .quad index, 0, 0, 0
#endif
    .quad first, end, _start
    .fill 15, 8, 0
#if VERSION >= 20
    .quad 0, table
#endif
    .quad gofunc
