//! As locks.cc, for Rust.

use std::sync::{Condvar, Mutex, RwLock, mpsc};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

static COUNT: Mutex<u64> = Mutex::new(0);
static CONFIG: RwLock<u64> = RwLock::new(0);
static QUEUE: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());

/// Starts the waiter, and returns when that has been in `futex` for 20 ms.
fn contend(wait: fn()) -> JoinHandle<()> {
    let (sender, task) = mpsc::channel();
    let waiter = spawn(move || {
        sender.send(std::fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
        wait();
    });
    let call = task.recv().unwrap().join("syscall");
    // A lock's futex is private, unlike any at which a profiler has the thread wait.
    let is_waiting = |call: &str| call.starts_with("202 ") && call.split(' ').nth(2) == Some("0x89");
    while !is_waiting(&std::fs::read_to_string(&call).unwrap()) {
        sleep(Duration::from_millis(1));
    }
    sleep(Duration::from_millis(20));
    waiter
}

macro_rules! pair {
    ($hold:ident, $wait:ident, $held:expr, $wanted:expr) => {
        #[inline(never)]
        fn $wait() {
            std::hint::black_box((*$wanted.unwrap(), stringify!($wait)));
        }

        #[inline(never)]
        fn $hold() {
            let guard = $held.unwrap();
            let waiter = contend($wait);
            drop(guard);
            waiter.join().unwrap();
        }
    };
}

pair!(hold_mutex, wait_mutex, COUNT.lock(), COUNT.lock());
pair!(hold_reader, wait_reader, CONFIG.write(), CONFIG.read());
pair!(hold_writer, wait_writer, CONFIG.read(), CONFIG.write());

fn main() {
    hold_mutex();
    hold_reader();
    hold_writer();
    drop(QUEUE.1.wait_timeout(QUEUE.0.lock().unwrap(), Duration::from_millis(30)));
}
