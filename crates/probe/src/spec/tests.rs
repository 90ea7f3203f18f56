use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn place(text: &str) -> (Option<String>, Option<String>, Position) {
    let spec: Spec = text.parse().unwrap();
    (spec.function, spec.file, spec.position)
}

#[test]
fn places() {
    let some = |text: &str| Some(text.to_owned());
    assert_eq!(place("f+0x10"), (some("f"), None, Position::Offset(16)));
    assert_eq!(place("g:e=f@a/b.c:3"), (some("f"), some("a/b.c"), Position::Lines(3..=3)));
    assert_eq!(place("f%return@b.c"), (some("f"), some("b.c"), Position::Return));
    assert_eq!(place("\"my file.c\":12 x"), (None, some("my file.c"), Position::Lines(12..=12)));
    for name in [
        "f.isra.0",
        "ns::get(char const*, int) const",
        "<a::B as c::D>::run",
        "Vec::operator+=",
        "operator<<",
        "A::operator()",
        "sql*_[a-c]?",
    ] {
        assert_eq!(place(&format!("{name}%return $retval")), (some(name), None, Position::Return));
    }
    assert_eq!(Spec::line_range("a.c:5+3").unwrap().position, Position::Lines(5..=7));
}

#[test]
fn arguments() {
    let spec: Spec = " f  n=a->b.c[2]:x16\t+8(%sp):string\r\n".parse().unwrap();
    let member = |name: &str| Step::Member(name.into());
    let [first, second] = &spec.arguments[..] else { panic!("{spec:?}") };
    assert_eq!((first.name.as_str(), first.cast), ("n", Some(Cast::Number('x', Some(2)))));
    assert_eq!(first.steps, [member("b"), member("c"), Step::Index(2)]);
    assert_eq!((second.name.as_str(), &second.steps[..]), ("+8(%sp)", &[Step::Load(8)][..]));
}

#[test]
fn a_fault_has_its_place() {
    for (text, at) in [
        ("", 0),
        ("f+x", 2),
        ("f%retrun", 1),
        ("f+1%return", 3),
        ("f a->", 5),
        ("f a[1", 5),
        ("f a:u7", 4),
        ("f $parms", 2),
        ("f $retval", 2),
        ("f(int $params", 1),
        ("main.c", 6),
        ("f n=a n=b", 6),
    ] {
        assert_eq!(text.parse::<Spec>().unwrap_err().at, at, "{text}");
    }
    let far = ("f".repeat(70_000) + "+x").parse::<Spec>().unwrap_err();
    assert_eq!(far.to_string().lines().last().unwrap().len(), 2 + 70_001 + 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..Default::default() })]

    #[test]
    fn any_text_parses_or_shows_a_place(text in r#"(operator|\$arg|[fbé0-9 :@%+=$*.<>()\[\]"\\/-]){0,14}"#) {
        match text.parse::<Spec>() {
            Ok(spec) => prop_assert!(spec.function.or(spec.file).or(spec.marker).is_some()),
            Err(error) => prop_assert!(error.to_string().ends_with('^')),
        }
    }
}
