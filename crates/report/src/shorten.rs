//! Shortens a function's name, giving up the least telling parts first.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Drops template arguments from the innermost out, then parameters, then the front of the name.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let name = name.replace("(anonymous namespace)", "{anon}").replace("std::__cxx11::", "std::");
    let mut attempts = [3, 2, 1, 0].into_iter().map(|depth| collapse(&name, ('<', '>'), depth));
    if let Some(fitting) = attempts.find(|attempt| attempt.width() <= width) {
        return fitting.into();
    }
    let bare = collapse(&collapse(&name, ('<', '>'), 0), ('(', ')'), 0);
    if bare.width() <= width { bare.into() } else { cut(&bare, width).into() }
}

/// For text that is no function's name.
pub fn keep_front(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fitting = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used < width
    });
    fitting.chain(['…']).collect()
}

/// Replaces what lies deeper than `kept` levels of brackets with an ellipsis.
fn collapse(name: &str, (open, close): (char, char), kept: usize) -> String {
    let mut text = String::new();
    let mut depth = 0;
    for (at, c) in name.char_indices() {
        let before = &name[..at];
        let in_operator = before.trim_end_matches(['<', '>', '=', '-']).ends_with("operator")
            || before.ends_with('-');
        // Rust's `<Type as Trait>::method` opens with the most telling part.
        let is_bracket = !in_operator && (at > 0 || open != '<');
        if c == close && is_bracket && depth > 0 {
            depth -= 1;
        }
        if depth <= kept {
            text.push(c);
        } else if !text.ends_with('…') {
            text.push('…');
        }
        if c == open && is_bracket {
            depth += 1;
        }
    }
    text
}

/// Keeps the end of a scoped name, where the function is, and both ends of any other.
fn cut(name: &str, width: usize) -> String {
    let take = |chars: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        chars
            .take_while(|c| {
                room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some()
            })
            .collect()
    };
    let room = width.saturating_sub(1);
    let front = if name.contains("::") { 0 } else { room - room / 3 };
    let (head, tail) =
        (take(&mut name.chars(), front), take(&mut name.chars().rev(), room - front));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_least_telling_parts_go_first() {
        let name = "std::vector<std::pair<int, long> >::push_back(std::pair<int, long> const&)";
        assert_eq!(shorten(name, 80), name);
        assert_eq!(
            shorten(name, 70),
            "std::vector<std::pair<…> >::push_back(std::pair<int, long> const&)"
        );
        assert_eq!(shorten(name, 50), "std::vector<…>::push_back(std::pair<…> const&)");
        assert_eq!(shorten(name, 30), "std::vector<…>::push_back(…)");
        assert_eq!(shorten(name, 15), "…::push_back(…)");
    }

    #[test]
    fn operators_are_not_brackets() {
        assert_eq!(shorten("box<long long>::operator<<(int)", 25), "box<…>::operator<<(int)");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn the_result_always_fits(name in "[a-c<>():é漢 ]{0,60}", width in 1..40usize) {
            prop_assert!(shorten(&name, width).width() <= width);
        }
    }
}
