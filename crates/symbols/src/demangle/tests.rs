use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::demangle;
use super::text::LONGEST_NAME;

const MARK: usize = "… [cut 0123456789abcdef]".len();

#[test]
fn names() {
    for (symbol, name) in [
        ("i", "i"),
        ("_Zbroken", "_Zbroken"),
        ("_Run", "_Run"),
        ("_Z5parsePKc", "parse(char const*)"),
        ("_Z5parsePKc@plt", "parse(char const*)@plt"),
        ("_ZL1fi.isra.0", "f(int).isra.0"),
        ("_ZN4demo4work17h0123456789abcdefE", "demo::work"),
        ("_ZN4demo4work17h0123456789abcdefE.llvm.123", "demo::work"),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("_ZN3net5serveEPZNS_5serveEiE21_ZN3net5serveEi.Frame.actor", "net::serve(int).actor"),
        ("_ZN3net5serveEi.resume", "net::serve(int).resume"),
        // The parameter of `g` is its own `T&`, though the symbol shares it with `f`.
        ("_Z1gIZ1fIiEvRT_E1LEvS2_", "void g<f<int>(int&)::L>(f<int>(int&)::L&)"),
        // C++20 and later: constraints, modules, lambdas with template parameters.
        ("_Z1fITk1CiEvT_", "void f<int>(int)"),
        ("_Z1fIiEvT_Q1CIS0_E", "void f<int>(int) requires C<int>"),
        ("_ZW3geo4areai", "area@geo(int)"),
        (
            "_ZZ1fvENKUlTyT_E_clIiEEDaS_",
            "auto f()::{lambda<typename $T0>($T0)#1}::operator()<int>(int) const",
        ),
        ("camlCalc__heavy_271", "Calc.heavy_271"),
        ("camlStdlib__List__map_236", "Stdlib.List.map_236"),
        ("camlCalc__$2b$2b_12", "Calc.++_12"),
        ("camlStdlib__List.rev__all_236", "Stdlib.List.rev__all_236"),
        ("camlCalc.$3e$3e$3d_12", "Calc.>>=_12"),
        ("camlCalc$add_12", "Calc.add_12"),
        ("camlCalc$$$2b_12", "Calc.+_12"),
        ("caml_alloc__small", "caml_alloc__small"),
        ("camlInit", "camlInit"),
    ] {
        assert_eq!(demangle(symbol), name);
    }
}

/// `S_`, `S0_` and so on.
fn substitution(index: usize) -> String {
    let digit = |value| char::from_digit(value as u32, 36).unwrap().to_ascii_uppercase();
    match index.checked_sub(1) {
        None => "S_".into(),
        Some(low @ ..36) => format!("S{}_", digit(low)),
        Some(high) => format!("S{}{}_", digit(high / 36), digit(high % 36)),
    }
}

/// `void big<T>()`, where `T` is `Pair<X, X>` nested around a built-in type.
fn doubling(depth: usize, leaf: char) -> String {
    let seconds: String = (1..depth).map(|level| substitution(level + 1) + "E").collect();
    format!("_Z3bigI4PairI{}{leaf}{leaf}E{seconds}Evv", "S0_I".repeat(depth - 1))
}

#[test]
fn a_cpp_name_that_doubles_is_cut_and_stays_distinct() {
    assert_eq!(demangle(&doubling(2, 'i')), "void big<Pair<Pair<int, int>, Pair<int, int> > >()");
    let [of_int, of_long] = ['i', 'l'].map(|leaf| demangle(&doubling(100, leaf)).into_owned());
    let start = "void big<Pair<Pair<Pair<…>, Pair<…> >, Pair<Pair<…>, Pair<…> > > >() [cut ";
    assert!(of_int.starts_with(start) && of_long.starts_with(start), "{of_int}");
    assert_ne!(of_int, of_long);
}

#[test]
fn a_cpp_name_that_doubles_without_templates_is_cut() {
    let pointers: String = (0..100).map(|it| format!("PFv{0}{0}E", substitution(2 * it))).collect();
    let name = demangle(&format!("_Z1f1A{pointers}")).into_owned();
    assert!(name.starts_with("f(A, void (*)(A, A), ") && name.contains("… [cut "));
    assert!(name.len() <= LONGEST_NAME + MARK);
}

#[test]
fn a_rust_name_that_doubles_is_cut_and_stays_distinct() {
    const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    // A tuple of two of the next one, 50 deep. The second is a reference to the first's offset.
    let symbol = |leaf: char| {
        let (start, depth) = ("INvC1a1f", 50);
        let seconds =
            (0..depth).rev().map(|level| format!("B{}_E", DIGITS[start.len() + level] as char));
        format!("_R{start}{}{leaf}{}E", "T".repeat(depth), seconds.collect::<String>())
    };
    let [of_u8, of_u32] = ['h', 'm'].map(|leaf| demangle(&symbol(leaf)).into_owned());
    assert!(
        of_u8.starts_with("a::f::<((((") && of_u8.contains("(u8, u8)") && of_u8.contains("… [cut ")
    );
    assert!(of_u8.len() <= LONGEST_NAME + MARK);
    assert_ne!(of_u8[of_u8.len() - 17..], of_u32[of_u32.len() - 17..]);
}

#[test]
fn a_symbol_that_nests_too_deeply_stays_mangled() {
    for (start, level) in
        [("1f", "P"), ("1f", "1AI"), ("1fIX", "ng"), ("", "Z"), ("", "Th_"), ("1fI", "Tp")]
    {
        let symbol = format!("_Z{start}{}", level.repeat(100_000));
        assert_eq!(demangle(&symbol), symbol);
    }
    let flat = format!("_ZN{}E", "1a".repeat(100_000));
    assert!(demangle(&flat).contains("[cut "));
}

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_symbol_gives_a_bounded_name(
        parts in prop::collection::vec(prop::sample::select(&[
            "1a", "2é", "1é", "I", "E", "E", "N", "Z", "S_", "S0_", "T_", "T0_", "J", "Dp", "P", "K", "R", "F",
            "A1_", "M", "i", "v", "X", "Li1E", "sr", "cl", "sp", "sZ", "fp_", "DT", "Ul", "_", "cv", "C1", ".",
        ][..]), 0..24),
    ) {
        let symbol = format!("_Z1fI{}", parts.concat());
        prop_assert!(demangle(&symbol).len() <= LONGEST_NAME + MARK + symbol.len());
    }
}
