/* A shared library that corrects spelling, slowly. */
#include "words.h"

#include <string.h>

enum { LONGEST = 32 };

static int least(int a, int b) { return a < b ? a : b; }

__attribute__((noinline)) static int edit_distance(const char *from, const char *to) {
    int row[LONGEST + 1];
    int length = least((int)strlen(to), LONGEST);
    for (int j = 0; j <= length; j++) row[j] = j;
    for (; *from; from++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (*from != to[j - 1]);
            diagonal = row[j];
            row[j] = least(replaced, least(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

size_t nearest_word(const char *word, const char *const *entries, size_t count) {
    size_t best = 0;
    int best_distance = 2 * LONGEST;
    for (size_t i = 0; i < count; i++) {
        int distance = edit_distance(word, entries[i]);
        if (distance < best_distance) best = i, best_distance = distance;
    }
    return best;
}
