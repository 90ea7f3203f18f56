/* Controls arcprof's runtime from inside a program or library. Nothing here is needed just to
 * get a profile. Where the runtime is neither linked nor preloaded, these calls do nothing.
 * All three may be called from any thread or signal handler. */
#ifndef ARCPROF_H
#define ARCPROF_H

#ifdef __cplusplus
extern "C" {
#endif

/* Stops counting calls and taking samples: in the module that the runtime is linked into or,
 * when it is preloaded, in all. Under `arcprof record`, an executable pauses all.
 * The same as moncontrol(0). */
void arcprof_pause(void) __attribute__((weak));

/* Undoes arcprof_pause. The same as moncontrol(1). */
void arcprof_resume(void) __attribute__((weak));

/* Writes the gmon files now, with everything so far, and goes on profiling.
 * Returns 0, or -1 if they were not written, as under `arcprof record`. */
int arcprof_snapshot(void) __attribute__((weak));

#ifdef __cplusplus
}
#endif

/* In code that is not position-independent, the linker makes a plain reference to a missing weak
 * function null for good. One through the global offset table is left to the loader, which may
 * find a preloaded runtime. */
#if defined __x86_64__ && defined __LP64__ && !defined __PIC__
#define ARCPROF_ADDRESS_(function) __extension__({ \
    __typeof__(&function) arcprof_address_; \
    __asm__(".weak " #function "\n\t" \
            "{movq " #function "@GOTPCREL(%%rip), %0|mov %0, [rip + " #function "@GOTPCREL]}" \
            : "=r"(arcprof_address_)); \
    arcprof_address_; })
#else
#define ARCPROF_ADDRESS_(function) function
#endif

#define ARCPROF_CALL_(function, otherwise) \
    (ARCPROF_ADDRESS_(function) ? ARCPROF_ADDRESS_(function)() : otherwise)
#define arcprof_pause() ARCPROF_CALL_(arcprof_pause, (void)0)
#define arcprof_resume() ARCPROF_CALL_(arcprof_resume, (void)0)
#define arcprof_snapshot() ARCPROF_CALL_(arcprof_snapshot, -1)

#endif
