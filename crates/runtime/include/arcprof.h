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

#define arcprof_pause() (arcprof_pause ? arcprof_pause() : (void)0)
#define arcprof_resume() (arcprof_resume ? arcprof_resume() : (void)0)
#define arcprof_snapshot() (arcprof_snapshot ? arcprof_snapshot() : -1)

#endif
