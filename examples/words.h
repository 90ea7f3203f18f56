#include <stddef.h>

/* Returns the index of the entry that is nearest in spelling to `word`. */
size_t nearest_word(const char *word, const char *const *entries, size_t count);
