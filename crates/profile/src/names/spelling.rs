//! The shorter ways to write a demangled name.

use std::borrow::Cow;

/// What is left of `name` as one decoration after another is dropped.
pub(super) fn spellings(name: &str) -> [Cow<'_, str>; 6] {
    let unsuffixed = without_suffix(name);
    let signature = without_return_type(unsuffixed);
    let path = without_tags(&signature[..parameters_start(signature)]);
    let owner_end = path.rfind(">::").map_or(0, |at| at + 1);
    let in_instance = path[..owner_end].to_owned() + &without_templates(&path[owner_end..]);
    let bare = without_templates(&inherent(&path));
    let unqualified = signature.trim_end_matches(" const");
    [
        unsuffixed.into(),
        signature.into(),
        unqualified.into(),
        path.into(),
        in_instance.into(),
        bare.into(),
    ]
}

/// `f` for `f.isra.0`.
pub fn without_suffix(name: &str) -> &str {
    let name = name.split(" [clone").next().unwrap_or(name);
    let after = name.rfind([')', '>']).unwrap_or(0);
    name[after..].find('.').map_or(name, |dot| &name[..after + dot])
}

/// The characters outside angle brackets, up to an operator's signs.
fn outer_characters(name: &str) -> impl Iterator<Item = (usize, char)> {
    let operator = name.find("operator").map_or(usize::MAX, |at| at + "operator".len());
    let mut depth = 0_u32;
    name.char_indices().filter(move |&(at, c)| {
        let was_outside = depth == 0;
        let is_sign =
            at >= operator && name.as_bytes()[operator..=at].iter().all(|b| b"<>=-".contains(b));
        match c {
            '<' if !is_sign => depth += 1,
            '>' if !is_sign && !name[..at].ends_with('-') => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    })
}

fn parameters_start(name: &str) -> usize {
    let opens = |&(at, c): &(usize, char)| {
        c == '('
            && !name[at..].starts_with("(anonymous")
            && !name[..at].ends_with("operator")
            && !name[..at].ends_with("{lambda")
    };
    // The last one, since a local class or lambda is named within its function's parameters.
    let mut starts = outer_characters(name).filter(opens).map(|(at, _)| at);
    starts.find(|&at| !name[at..].contains(")::")).unwrap_or(name.len())
}

fn without_return_type(name: &str) -> &str {
    let path = &name[..parameters_start(name)];
    let before = &path[..path.find("operator").or(path.find('(')).unwrap_or(path.len())];
    outer_characters(before)
        .filter(|(_, c)| *c == ' ')
        .last()
        .map_or(name, |(at, _)| &name[at + 1..])
}

fn without_templates(path: &str) -> String {
    let outer: String = outer_characters(path).map(|(_, c)| c).collect();
    outer.trim_end_matches("::").replace("(anonymous namespace)::", "")
}

/// `f` for `f[abi:cxx11]`.
fn without_tags(path: &str) -> String {
    let parts = path.split("[abi:").enumerate();
    parts
        .map(|(at, part)| part.split_once(']').filter(|_| at > 0).map_or(part, |it| it.1))
        .collect()
}

/// `Type::method` for Rust's `<Type as Trait>::method`.
fn inherent(path: &str) -> Cow<'_, str> {
    let parts = path.strip_prefix('<').and_then(|rest| rest.rsplit_once(">::"));
    parts.map_or(path.into(), |(owner, method)| {
        format!("{}::{method}", owner.split(" as ").next().unwrap_or(owner)).into()
    })
}

/// The last part of a name, without scope, templates or parameters.
pub fn short(name: &str) -> String {
    let [.., bare] = spellings(name);
    bare.rsplit("::").next().unwrap_or_default().to_owned()
}
