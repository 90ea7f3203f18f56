//! Each name at several widths, among which the page chooses as its room allows.

use std::collections::{BTreeMap, BTreeSet};

use arcprof_report::shorten;
use rayon::prelude::*;

const WIDTHS: [usize; 9] = [usize::MAX, 110, 84, 66, 54, 45, 38, 31, 24];
/// Of those that are added to a name to tell it from others.
const LONGEST_WORD: usize = 18;

pub struct Named {
    pub name: String,
    /// What its row shows beside the name. Names that differ in this are told apart already.
    pub beside: String,
    /// What tells it from a function of the very same name.
    pub origin: [String; 3],
}

/// For each function its name, then forms for display from the longest to the shortest, unless the
/// name is the only one. At no width do two functions read alike.
pub fn forms(functions: &[Named]) -> Vec<Vec<String>> {
    let levels: Vec<_> = WIDTHS.par_iter().map(|&width| at_width(functions, width)).collect();
    let forms_of = |(index, Named { name, .. }): (usize, &Named)| {
        let mut forms: Vec<&String> = levels.iter().map(|level| &level[index]).collect();
        forms.dedup();
        // An empty form stands for the name, which would otherwise be written twice.
        let shown = forms.iter().map(|&form| if form == name { "".into() } else { form.clone() });
        [name.clone()].into_iter().chain(shown.filter(|_| forms != [name])).collect()
    };
    functions.iter().enumerate().map(forms_of).collect()
}

fn at_width(functions: &[Named], width: usize) -> Vec<String> {
    let mut forms: Vec<String> =
        functions.iter().map(|function| shorten(&function.name, width).into()).collect();
    for group in alike(functions, &forms) {
        let members: Vec<_> = group.iter().map(|&index| &functions[index]).collect();
        for (&index, hint) in group.iter().zip(hints(&members)).filter(|it| !it.1.is_empty()) {
            forms[index] += &format!(" ‹{hint}›");
        }
    }
    for group in alike(functions, &forms) {
        for (number, index) in group.into_iter().enumerate() {
            forms[index] += &format!(" #{}", number + 1);
        }
    }
    forms
}

/// The groups of two or more functions whose rows would read the same.
fn alike(functions: &[Named], forms: &[String]) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, (function, form)) in functions.iter().zip(forms).enumerate() {
        groups.entry((form, &function.beside)).or_default().push(index);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// The paths and signs of its name, an empty word, and its origin.
fn words(function: &Named) -> Vec<&str> {
    let words = function.name.split(|c: char| c.is_whitespace() || "<>(),".contains(c));
    let origin = function.origin.iter().map(String::as_str);
    words.filter(|word| !word.is_empty()).chain([""]).chain(origin).collect()
}

/// For each of a group, its words at the first and the last place where it parts from others.
fn hints(group: &[&Named]) -> Vec<String> {
    let words: Vec<_> = group.iter().map(|function| words(function)).collect();
    let mut partings = vec![Vec::new(); group.len()];
    let mut pending = vec![(Vec::from_iter(0..group.len()), 0)];
    while let Some((members, at)) = pending.pop() {
        let mut branches: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for member in members.into_iter().filter(|&member| at < words[member].len()) {
            branches.entry(words[member][at]).or_default().push(member);
        }
        let endings: BTreeSet<_> = branches.keys().map(|word| without_scope(word)).collect();
        let (do_part, needs_scope) = (branches.len() > 1, endings.len() < branches.len());
        for (word, members) in branches {
            let word = if needs_scope { word } else { without_scope(word) };
            if do_part && !word.is_empty() {
                members.iter().for_each(|&member| partings[member].push(word));
            }
            pending.extend((members.len() > 1).then_some((members, at + 1)));
        }
    }
    let hint = |words: Vec<&str>| {
        let ends = words.first().into_iter().chain(words.iter().skip(1).next_back());
        Vec::from_iter(ends.map(|word| shorten(word, LONGEST_WORD))).join(", ")
    };
    partings.into_iter().map(hint).collect()
}

fn without_scope(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str, file: &str) -> Named {
        let origin = [file.into(), "line 1".into(), "0x0".into()];
        Named { name: name.into(), beside: String::new(), origin }
    }

    #[test]
    fn names_that_would_read_alike_are_told_apart_at_every_width() {
        let of = |value: &str| {
            let map =
                format!("std::map<std::basic_string<char, std::char_traits<char> >, {value}>");
            named(&format!("{map}::operator[](std::basic_string<char>&&)"), "map.h")
        };
        let functions = [
            of("int"),
            of("double"),
            of("std::pair<int, long>"),
            of("std::pair<long, int>"),
            named("init", "a.c"),
            named("init", "b.c"),
            named("main", "a.c"),
        ];
        for width in WIDTHS {
            let forms = at_width(&functions, width);
            assert_eq!(BTreeSet::from_iter(&forms).len(), functions.len(), "{forms:?}");
            assert!(forms[..4].iter().all(|form| form.contains("operator[]")), "{forms:?}");
            assert!(forms[1].contains("double"), "{forms:?}");
        }
        assert_eq!(forms(&functions)[5..], [vec!["init", "init ‹b.c›"], vec!["main"]]);
    }
}
