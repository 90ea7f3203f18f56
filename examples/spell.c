/* Misspells 1,000 words of a made-up dictionary, and has libwords.so correct them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "words.h"

enum { ENTRIES = 2000, TYPOS = 1000, LENGTH = 14 };

__attribute__((noinline)) static const char *invent_word(void) {
    char *word = calloc(LENGTH + 1, 1);
    for (int i = 0; i < LENGTH; i++) word[i] = (char)('a' + rand() % 26);
    return word;
}

int main(void) {
    static const char *entries[ENTRIES];
    for (int i = 0; i < ENTRIES; i++) entries[i] = invent_word();

    int corrected = 0;
    for (size_t i = 0; i < TYPOS; i++) {
        char typo[LENGTH + 1];
        strcpy(typo, entries[i]);
        typo[rand() % LENGTH] = '?';
        corrected += nearest_word(typo, entries, ENTRIES) == i;
    }
    printf("corrected %d of %d words\n", corrected, TYPOS);
    return 0;
}
