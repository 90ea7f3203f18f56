//! Which variables can be named at an address.

use gimli::*;
use rustc_hash::FxHashSet;

use super::Dwarf;
use super::die::{Die, holds};
use arcprof_profile::names::{Fit, Pattern};

const MOST_BLOCKS_DEEP: usize = 256;

#[derive(Clone)]
pub struct Variable<'a, 'd> {
    pub name: String,
    pub die: Die<'a, 'd>,
}

/// The parameters of one copy of a function, as its source declares them. A copy may list them
/// in another order, in a block, or not at all.
pub fn parameters<'a, 'd>(copy: Die<'a, 'd>) -> Vec<Variable<'a, 'd>> {
    let mut concrete = Vec::new();
    gather(copy, &|_| true, 0, &mut concrete);
    let declared = copy.origin().children().into_iter().flat_map(|child| match child.tag() {
        DW_TAG_formal_parameter => vec![child],
        DW_TAG_GNU_formal_parameter_pack => child.children(),
        _ => Vec::new(),
    });
    let mut taken = FxHashSet::default();
    let found = declared.enumerate().filter_map(|(index, declared)| {
        let copies = concrete.iter().copied().filter(|it| it.origin().key() == declared.key());
        let described = |it: &Die| it.own(DW_AT_location).or(it.own(DW_AT_const_value)).is_some();
        let die = copies.min_by_key(|it| !described(it));
        let name = declared
            .name()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| format!("arg{}", index + 1));
        // GCC declares these for every constructor and destructor, though few copies take them.
        (die.is_some() || !["__in_chrg", "__vtt_parm"].contains(&&*name)).then_some(())?;
        let name = if taken.insert(name.clone()) { name } else { format!("{name}_{}", index + 1) };
        Some(Variable { name, die: die.unwrap_or(declared) })
    });
    found.collect()
}

/// The parameters, then the locals in scope at `address`. An inner one hides an outer one.
pub fn in_scope<'a, 'd>(copy: Die<'a, 'd>, address: u64) -> Vec<Variable<'a, 'd>> {
    let mut locals = Vec::new();
    if copy.origin().key() != copy.key() {
        // Statics, and what this copy has no use for, are only in the original.
        gather(copy.origin(), &|_| false, 0, &mut locals);
    }
    let is_entered = |block: Die| {
        let has_addresses = block.own(DW_AT_low_pc).or(block.own(DW_AT_ranges)).is_some();
        !has_addresses || holds(&block.ranges(), address)
    };
    gather(copy, &is_entered, 0, &mut locals);
    let mut found = parameters(copy);
    let is_local = |it: &Die| it.origin().tag() == DW_TAG_variable && !it.flag(DW_AT_artificial);
    for die in locals.into_iter().filter(is_local) {
        let Some(name) = die.name() else { continue };
        match found.iter_mut().find(|outer| outer.name == name) {
            Some(outer) => outer.die = die,
            None => found.push(Variable { name, die }),
        }
    }
    found
}

/// The variables of `scope` and its blocks, never those of a function that is inlined into it.
fn gather<'a, 'd>(
    scope: Die<'a, 'd>,
    enter: &dyn Fn(Die) -> bool,
    depth: usize,
    found: &mut Vec<Die<'a, 'd>>,
) {
    let children = scope.children();
    found.extend(
        children.iter().filter(|it| matches!(it.tag(), DW_TAG_formal_parameter | DW_TAG_variable)),
    );
    for child in children {
        let is_block =
            matches!(child.tag(), DW_TAG_lexical_block | DW_TAG_GNU_formal_parameter_pack);
        if is_block && depth < MOST_BLOCKS_DEEP && enter(child) {
            gather(child, enter, depth + 1, found);
        }
    }
}

impl<'a, 'd> Dwarf<'a, 'd> {
    /// The variables outside any function that `name` means equally well. Those of the unit in
    /// which `function` was written win.
    pub fn globals_named(&self, function: Die<'a, 'd>, name: &str) -> Vec<Die<'a, 'd>> {
        let (pattern, short) = (Pattern::new(name), name.rsplit("::").next().unwrap_or(name));
        let fit = |it: &Die<'a, 'd>| pattern.fit(&self.qualified_name(*it), "");
        let search = |root: Die<'a, 'd>| {
            let mut all = root.globals(DW_TAG_variable);
            all.retain(|it| it.name().is_some_and(|own| own == short));
            all.retain(|it| fit(it).is_some_and(|fit| fit < Fit::Fortran));
            all
        };
        let is_defined = |it: &Die| it.own(DW_AT_location).or(it.own(DW_AT_const_value)).is_some();
        let home = |it: &Die| it.origin().unit_root().key();
        let rank = |it: &Die<'a, 'd>| {
            (fit(it), !is_defined(it), home(it) != home(&function), !it.flag(DW_AT_external))
        };
        let best = |mut found: Vec<Die<'a, 'd>>| {
            let least = found.iter().map(rank).min();
            found.retain(|it| Some(rank(it)) == least);
            found
        };
        let units = [function, function.origin()].map(Die::unit_root);
        let near = best(units.into_iter().flat_map(search).collect());
        if near.first().is_some_and(is_defined) {
            return near;
        }
        // Another file's static is no definition of what this one declares.
        let is_meant = |it: &Die| {
            near.first().is_none_or(|near| {
                it.origin().key() == near.key()
                    || (near.flag(DW_AT_external) && it.flag(DW_AT_external))
            })
        };
        let far = self.roots_naming(Some(short)).into_iter().flat_map(search);
        let far = best(far.filter(is_meant).filter(is_defined).collect());
        if far.is_empty() { near } else { far }
    }
}
