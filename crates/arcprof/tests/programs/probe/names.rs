//! Rust's names, strings and enums.
use std::hint::black_box;

struct Square(u32);
trait Shape {
    fn area(&self, scale: u32) -> u32;
}
impl Shape for Square {
    #[inline(never)]
    fn area(&self, scale: u32) -> u32 {
        black_box(self.0 * self.0 * scale)
    }
}

mod greeter {
    #[inline(never)]
    pub fn greet(name: &str, times: Option<u32>, ratio: f64) -> usize {
        std::hint::black_box((name, times, ratio)).0.len()
    }
}

fn main() {
    greeter::greet(black_box(&"worldly"[..5]), black_box(Some(3)), black_box(0.5));
    greeter::greet(black_box(""), black_box(None), black_box(1.0));
    black_box(black_box(&Square(4)).area(black_box(2)));
}
