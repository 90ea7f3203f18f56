void entry(void);

int main(void) {
    for (int i = 0; i < 9; i++)
        entry();
    return 0;
}
