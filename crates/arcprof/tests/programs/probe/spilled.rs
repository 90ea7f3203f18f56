// Optimised, `tag` is described only by the stack slot that the closure borrows.

#[inline(never)]
fn words(count: u64, tag: &str) -> usize {
    (0..count).map(|index| format!("{tag}{index}").len()).sum()
}

fn main() {
    let tag = std::env::args().nth(1).unwrap();
    println!("{}", words(tag.len() as u64, &tag));
}
