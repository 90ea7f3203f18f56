//! Shortens a function's name, giving up the least telling parts first.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Drops template arguments from the innermost out, then parameters, then the front of the name.
/// The function's own name goes last.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let name = abbreviated(name);
    let mut attempts = [3, 2, 1, 0].into_iter().map(|depth| collapse(&name, ('<', '>'), depth));
    if let Some(fitting) = attempts.find(|attempt| attempt.width() <= width) {
        return fitting.into();
    }
    let bare = bare(&name);
    if bare.width() <= width {
        return bare.into();
    }
    cut(without_return_type(&without_owner_paths(&bare)), width).into()
}

/// The name without its return type, template arguments and parameters.
pub fn short_name(name: &str) -> String {
    without_return_type(&without_owner_paths(&bare(&abbreviated(name)))).into()
}

/// Only the names of templates have one.
fn without_return_type(name: &str) -> &str {
    let path = name.find(">(").map_or("", |end| &name[..end]);
    let path = &path[..path.find("operator").unwrap_or(path.len())];
    let space = outside_brackets(path).filter(|&(_, c)| c == ' ').last();
    space.map_or(name, |(at, _)| &name[at + 1..])
}

fn abbreviated(name: &str) -> String {
    let name = name.replace("(anonymous namespace)", "{anon}").replace("[abi:cxx11]", "");
    name.replace("std::__cxx11::", "std::")
}

fn bare(name: &str) -> String {
    collapse(&collapse(name, ('<', '>'), 0), ('(', ')'), 0)
}

/// Whether the character at `at` belongs to an arrow, or to the sign of an operator.
fn is_sign(name: &str, at: usize) -> bool {
    const SIGNS: [&str; 12] =
        ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "<", ">"];
    let sign_from = |start: usize| {
        let before = name.get(..start)?.strip_suffix("operator")?;
        let is_word = !before.ends_with(|c: char| c.is_alphanumeric() || c == '_');
        SIGNS.iter().find(|sign| is_word && name[start..].starts_with(**sign))
    };
    (name[..at].ends_with('-') && name[at..].starts_with('>'))
        || (at.saturating_sub(2)..=at)
            .any(|start| sign_from(start).is_some_and(|sign| at < start + sign.len()))
}

/// For text that is no function's name.
pub fn keep_front(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    format!("{}…", prefix(text, width.saturating_sub(1))).into()
}

/// Replaces what lies deeper than `kept` levels of brackets with an ellipsis.
fn collapse(name: &str, (open, close): (char, char), kept: usize) -> String {
    let mut text = String::new();
    let mut depth = 0;
    for (at, c) in name.char_indices() {
        // Rust's `<Type as Trait>::method` opens with the most telling part, and so does Go's
        // `package.(*Type).Method`.
        let is_owner = (at == 0 && c == '<') || (c == '(' && name[..at].ends_with('.'));
        let is_bracket = (c == open || c == close) && !is_owner && !is_sign(name, at);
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

fn outside_brackets(name: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0_usize;
    name.char_indices().filter(move |&(at, c)| {
        match c {
            '<' | '(' | '[' | '{' if !is_sign(name, at) => depth += 1,
            '>' | ')' | ']' | '}' if !is_sign(name, at) => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })
}

/// `<Vec<…> as Drop>::drop` for `<alloc::vec::Vec<…> as core::ops::drop::Drop>::drop`.
fn without_owner_paths(name: &str) -> String {
    let end = outside_brackets(name).next().filter(|_| name.starts_with('<'));
    let (owner, rest) = name.split_at(end.map_or(0, |(at, _)| at));
    let words = owner.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    // A closure has no name but that of its function.
    let words = words.map(|word| match word.rsplit_once("::") {
        Some((_, last)) if !last.starts_with(['{', '<']) => last,
        _ => word,
    });
    words.chain([rest]).collect()
}

/// Where the function's own name starts in a scoped name. That of a closure is its function's.
fn own_name_start(name: &str) -> Option<usize> {
    let conversion = name.find("operator ").unwrap_or(name.len());
    let colons =
        outside_brackets(&name[..conversion]).filter(|&(at, _)| name[at..].starts_with("::"));
    colons.map(|(at, _)| at + 2).filter(|&at| !name[at..].starts_with(['<', '{'])).last()
}

/// Keeps the end of a scoped name, where the function is, and both ends of any other.
fn cut(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    let start = own_name_start(name);
    let (scope, mut own) = (&name[..start.unwrap_or(0)], name[start.unwrap_or(0)..].to_owned());
    // An ellipsis stands for the scope.
    let room = width.saturating_sub(usize::from(start.is_some()));
    for decoration in
        [" const", "(…)", "::<…>", "<…>", " [recursive]", " [also inlined]", " [inlined]"]
    {
        if own.width() > room {
            own = own.replace(decoration, "");
        }
    }
    match room.checked_sub(own.width()) {
        Some(_) if scope.width() + own.width() <= width => format!("{scope}{own}"),
        Some(left) => format!("…{}{own}", suffix(scope, left).trim_start_matches('…')),
        None if own.width() <= width => own,
        None => {
            let room = width.saturating_sub(1);
            format!("{}…{}", prefix(&own, room - room / 3), suffix(&own, room / 3))
        }
    }
}

/// The longest start of `text` that fits.
pub fn prefix(text: &str, width: usize) -> &str {
    let mut used = 0;
    let beyond = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    &text[..beyond.map_or(text.len(), |(at, _)| at)]
}

fn suffix(text: &str, width: usize) -> &str {
    let mut used = 0;
    let beyond = text.char_indices().rev().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    &text[beyond.map_or(0, |(at, c)| at + c.len_utf8())..]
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
        for sign in ["[]", "()", "<", "<<", ">>=", "<=>", "->", "=", "-", " new[]"] {
            let name = format!("ns::box<long long>::operator{sign}(std::string const&, int)");
            assert_eq!(short_name(&name), format!("ns::box<…>::operator{sign}(…)"));
        }
        assert_eq!(short_name("my_operator<int>::run(int)"), "my_operator<…>::run(…)");
    }

    #[test]
    fn a_function_keeps_its_own_name_while_that_fits() {
        let names = [
            ("std::map<int, long>::operator[](std::__cxx11::string&&) const", "operator[]"),
            ("void store::Table<int>::insert_or_assign<long>(long&&)", "insert_or_assign"),
            ("<alloc::vec::Vec<u8> as core::ops::drop::Drop>::drop_all", "drop_all"),
            ("core::ptr::drop_in_place::<alloc::string::String>", "drop_in_place"),
            ("store::Box::operator std::string() const", "operator std::string"),
        ];
        for (name, own) in names {
            for width in own.len() + 2..name.len() {
                assert!(shorten(name, width).contains(own), "{}", shorten(name, width));
            }
        }
    }

    #[test]
    fn short_names_keep_what_tells_functions_apart() {
        let names = [
            ("std::vector<int> const& ns::pick<int>(int) const", "ns::pick<…>(…) const"),
            ("<alloc::vec::Vec<u8> as core::ops::drop::Drop>::drop", "<Vec<…> as Drop>::drop"),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
            ("[arcprof counting calls]", "[arcprof counting calls]"),
            ("parse.isra.0", "parse.isra.0"),
        ];
        names.iter().for_each(|(name, short)| assert_eq!(short_name(name), *short));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn the_result_always_fits(name in "([a-c<>():é漢 {-]|operator|::){0,60}", width in 1..40usize) {
            prop_assert!(shorten(&name, width).width() <= width);
            prop_assert!(short_name(&name).chars().count() <= name.chars().count());
        }
    }
}
