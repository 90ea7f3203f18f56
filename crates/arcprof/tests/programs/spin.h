/* n dependent multiplies, expanded in place so that the time belongs to the enclosing function. */
#define SPIN(n)                                                                                    \
    do {                                                                                           \
        unsigned long x_ = 3;                                                                      \
        for (long i_ = (n); i_ > 0; i_--) {                                                        \
            x_ *= x_;                                                                              \
            __asm__ volatile("" : "+r"(x_));                                                       \
        }                                                                                          \
    } while (0)

/* Keeps a function whole, under its own name. */
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

/* Stops the call before it from becoming a jump. */
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")
