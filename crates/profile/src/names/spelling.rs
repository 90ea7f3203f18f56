//! The shorter ways to write a demangled name.

use std::borrow::Cow;

/// What is left of `name` as one decoration after another is dropped.
pub(super) fn spellings(name: &str) -> [Cow<'_, str>; 7] {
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
        // As gdb writes a Rust function's instance.
        path.replace("::<", "<").into(),
        path.into(),
        in_instance.into(),
        bare.into(),
    ]
}

/// `f` for `f.isra.0`. Other languages have dots within their names, as in `main.run`.
pub fn without_suffix(name: &str) -> &str {
    let ends = [" [clone", " [cut "].into_iter().filter_map(|mark| name.find(mark));
    let name = &name[..ends.min().unwrap_or(name.len())];
    let after = name.rfind([')', '>']).unwrap_or(0);
    let has_parameters = name[after..].starts_with(')') && !name.contains(".(");
    let mut dots = name[after..].match_indices('.').map(|(dot, _)| after + dot);
    dots.find(|&dot| has_parameters || is_suffix(&name[dot + 1..])).map_or(name, |dot| &name[..dot])
}

/// Whether a compiler adds this to the name of a function's copy or part, after a dot.
fn is_suffix(text: &str) -> bool {
    const WORDS: [&str; 9] = [
        "cold",
        "localalias",
        "cfi",
        "resolver",
        "default",
        "ifunc",
        "abi0",
        "abiinternal",
        "specialized",
    ];
    const NUMBERED: [&str; 11] = [
        "isra",
        "constprop",
        "part",
        "lto_priv",
        "llvm",
        "__uniq",
        "clone",
        "simdclone",
        "_omp_fn",
        "_omp_cpyfn",
        "_loopfn",
    ];
    /// Of the copies for several processors.
    const TARGETS: [&str; 7] = ["arch_", "avx", "sse", "ssse", "bmi", "popcnt", "_M"];
    let (word, rest) = text.split_once('.').unwrap_or((text, ""));
    let is_number =
        |text: &str| text.split('.').next().is_some_and(|it| it.parse::<u128>().is_ok());
    is_number(word)
        || WORDS.contains(&word)
        || (NUMBERED.contains(&word) && is_number(rest))
        || TARGETS.iter().any(|target| word.starts_with(target))
}

/// `f` for Rust's `f::<u8>`.
pub(super) fn without_instance(name: &str) -> &str {
    let last = name.ends_with('>').then(|| outer_characters(name).last()).flatten();
    last.and_then(|(at, _)| name.get(..at + 1)?.strip_suffix("::")).unwrap_or(name)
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
