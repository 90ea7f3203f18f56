//! Each name at several widths, among which the page chooses as its room allows.

use std::collections::{BTreeMap, BTreeSet};

use arcprof_report::shorten;
use rayon::prelude::*;

const WIDTHS: [usize; 7] = [usize::MAX, 110, 76, 56, 42, 32, 24];
/// The most that is added to a name to tell it from others.
const LONGEST_HINT: usize = 24;
const WORDS_TRIED: usize = 8;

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

/// The identifiers of a name, with the signs that make a type another.
fn words(name: &str) -> BTreeSet<&str> {
    let words = name.split(|c: char| c.is_whitespace() || "<>():,".contains(c));
    words.filter(|word| !word.is_empty()).collect()
}

/// For each of a group, the rarest words of its name. A name that others share, or that has no
/// word of its own, gets the first part of its origin that is its own.
fn hints(group: &[&Named]) -> Vec<String> {
    let mut holders: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for (member, function) in group.iter().enumerate() {
        for word in words(&function.name).into_iter().chain(function.origin.iter().map(|it| &**it))
        {
            holders.entry(word).or_default().insert(member);
        }
    }
    let hint = |function: &&Named| {
        let mut rare = Vec::from_iter(words(&function.name));
        rare.retain(|word| holders[word].len() < group.len());
        rare.sort_by_key(|word| (holders[word].len(), word.starts_with('_'), word.len()));
        let Some(&rarest) = rare.first() else {
            let mut origin = function.origin.iter().filter(|part| !part.is_empty());
            return origin.find(|part| holders[&***part].len() == 1).cloned().unwrap_or_default();
        };
        let tells_more = |word: &&&str| !holders[rarest].is_subset(&holders[**word]);
        let second = rare.iter().take(WORDS_TRIED).find(tells_more);
        second.map_or(rarest.into(), |second| format!("{rarest}, {second}"))
    };
    group.iter().map(|function| shorten(&hint(function), LONGEST_HINT).into()).collect()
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
