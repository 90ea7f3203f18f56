// Linked at 0x11000. Each function is 16 bytes, and none keeps a frame pointer.
	.macro function name
	.globl \name
	.type \name,%function
	.p2align 4
\name:	.cfi_startproc
	.endm

_text:
	function _start
	.cfi_undefined x30
	bl middle
	.cfi_endproc

	function middle
	str x30, [sp, #-16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x30, -16
	bl leaf
	ldr x30, [sp], #16
	ret
	.cfi_endproc

	function leaf
	nop
	ret
	.cfi_endproc
