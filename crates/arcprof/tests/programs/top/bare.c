void bare_hot(long later_count, long, long, long first_count_in_rcx);
void bare_notype(long), sized(long);

int main(void) {
    bare_hot(60000000, 0, 0, 100000000);
    bare_notype(60000000);
    sized(60000000);
}
