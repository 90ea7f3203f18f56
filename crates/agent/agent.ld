/* One block that can be copied to any address. build.rs finds it by its first word. */
SECTIONS {
    . = 0x1000;
    .text : {
        KEEP(*(.agent_start))
        *(.text .text.* .rodata .rodata.*)
        arcprof_agent_end = .;
    }
    .rela.dyn : { *(.rela.*) }
    .data : { *(.data .data.* .bss .bss.*) }
}
ASSERT(SIZEOF(.rela.dyn) == 0 && SIZEOF(.data) == 0, "the agent must hold no address and no variable")
