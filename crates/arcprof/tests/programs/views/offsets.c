/* Linked so that the file offset of `spin` is the address of a place in `pad`, or of nothing. */
__attribute__((noinline)) void pad(void) { __asm__(".fill 8192, 1, 0x90"); }
__attribute__((noinline)) void spin(void) { __asm__(".fill 64, 1, 0x90"); }
__attribute__((noinline, section(".far"))) void far(void) { __asm__(".fill 64, 1, 0x90"); }

int main(void) {
    pad();
    spin();
    far();
}
