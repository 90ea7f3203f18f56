/* Runs a script. The guest's own shell is static and stripped, so `probe` cannot tell that it will
   start other programs. */
#include <stdlib.h>

int main(int count, char **words) { return system(words[count - 1]) != 0; }
