// A system call clears what SVE adds to the vector registers. The program may be using that at a
// probe, if its module has such code.

// Makes the system call in the registers, and changes only x0, x6 and x7.
.Lsyscall:
    mov x7, x30
    bl .Lpush_vectors
    svc #0
    bl .Lpop_vectors
    ret x7

.macro for_vectors operation
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    \operation p\number, [sp, #\number, mul vl]
    .endr
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    \operation z\number, [sp, #\number + 3, mul vl]
    .endr
.endm

.arch_extension sve
.Lpush_vectors:
    ldr x6, .Luses_extension
    cbz x6, .Lhas_no_vectors
    addvl sp, sp, #-32
    addvl sp, sp, #-3
    for_vectors str
    rdffr p0.b
    str p0, [sp, #16, mul vl]
.Lhas_no_vectors:
    ret

.Lpop_vectors:
    ldr x6, .Luses_extension
    cbz x6, .Lhas_no_vectors
    ldr p0, [sp, #16, mul vl]
    wrffr p0.b
    for_vectors ldr
    addvl sp, sp, #31
    addvl sp, sp, #4
    ret
.arch_extension nosve
