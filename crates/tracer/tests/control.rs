//! A process can be stopped, made to run a system call, and left as it was.
#![cfg(target_arch = "x86_64")]

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use arcprof_linux::procfs::Status;
use arcprof_linux::ptrace::Follow;
use arcprof_tracer::{Injector, Tracer};

#[test]
fn a_call_is_injected_into_a_waiting_process_which_then_goes_on() {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let pid = cat.id();
    let mut echo = |text: &[u8; 2]| {
        let mut answer = [0; 2];
        cat.stdin.as_mut().unwrap().write_all(text).unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut answer).unwrap();
        assert_eq!(&answer, text);
    };
    echo(b"ab");
    let trace = move || {
        let mut tracer = Tracer::new(Follow::default()).unwrap();
        tracer.seize(pid, &mut ()).unwrap();
        let [thread] = tracer.stop_all(pid, &mut ()).unwrap()[..] else { panic!("not one thread") };
        let injector = Injector::new(thread, tracer.follow()).unwrap();
        let answer = injector.call(thread, libc::SYS_getpid, &[]).unwrap().unwrap();
        tracer.detach(&mut ());
        answer
    };
    assert_eq!(std::thread::spawn(trace).join().unwrap(), u64::from(pid));
    echo(b"cd");
    assert_eq!(Status::of(pid).unwrap().tracer(), None);
    assert!(cat.wait().unwrap().success());
}
