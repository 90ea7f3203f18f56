//! The checks of the `patch_plan` fuzz target, on its seeds.

#[path = "../../../../fuzz/src/plans/mod.rs"]
mod checks;

#[test]
fn the_plans_of_the_fuzzing_seeds_are_sound() {
    let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fuzz/seeds/patch_plan");
    for seed in std::fs::read_dir(seeds).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = std::fs::read(&seed).unwrap();
        println!("{seed:?}");
        checks::check(&bytes);
        // Calls alone; all functions timed; probes and breakpoints, some in code that must stay.
        for choices in
            [[0; 7], [16, 1, 0, 0, 1, 8, 99], [8, 0, 2, 7, 0, 99, 8], [0, 0, 0, 3, 0, 0, 0]]
        {
            bytes[checks::CHOICES].copy_from_slice(&choices);
            checks::check(&bytes);
        }
    }
}
