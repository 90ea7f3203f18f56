/* Hot code whose symbols have no size. */
	.text
	.p2align 6
	.globl never_run	/* only here to precede bare_hot */
	.type never_run,@function
never_run:
	ret

	.p2align 6
	.globl bare_hot
	.type bare_hot,@function
bare_hot:
	loop bare_hot		/* first, every sample lands on offset 0 */
1:	imul %rax,%rax
	dec %rdi
	jnz 1b
	ret

	.p2align 6
	.globl bare_notype
bare_notype:
	imul %rax,%rax
	dec %rdi
	jnz bare_notype
	ret

	.p2align 6
	.globl sized
	.type sized,@function
sized:
	nop
inner_label:
	imul %rax,%rax
	dec %rdi
	jnz inner_label
	ret
	.size sized,.-sized
	.section .note.GNU-stack,"",@progbits
