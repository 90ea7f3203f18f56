//! Threads, a panic that is caught, and a child process.

fn main() {
    let workers = [1u64, 2, 3].map(|factor| std::thread::spawn(move || (0..1000).map(|n| n * factor).sum::<u64>()));
    let sum: u64 = workers.into_iter().map(|worker| worker.join().unwrap()).sum();
    let has_unwound = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err();
    let child = std::process::Command::new("true").status().unwrap();
    println!("{sum} {has_unwound} {child}");
}
