//! The uprobes that an image needs, or why it must do without.

use arcprof_profile::ModuleAddress;

use super::super::calls::CallerState;
use super::super::catalog::Catalog;
use super::plan::Plan;
use crate::arch::x86;
use crate::definition::{Domain, Fetcher};
use crate::exits;
use crate::value::expr::Expr;

const PUSHF: &[u8] = &[0x9c];

#[derive(Clone, Copy)]
pub enum Purpose {
    Trap(usize),
    /// At a `ret`.
    Return {
        site: usize,
    },
}

pub struct Probe {
    pub purpose: Purpose,
    pub address: u64,
    pub plan: Plan,
}

/// An error is why uprobes would do harm there, or give wrong values.
pub fn plan_image(catalog: &Catalog, image: usize) -> Result<Vec<Probe>, &'static str> {
    let mut probes = Vec::new();
    for trap in catalog.images[image].traps.clone() {
        plan_trap(catalog, trap, &mut probes)?;
    }
    probes.iter().find_map(|probe| probe.plan.hazard).map_or(Ok(probes), Err)
}

/// The probe at a trap, and those at the returns of each site there that awaits one.
fn plan_trap(catalog: &Catalog, index: usize, probes: &mut Vec<Probe>) -> Result<(), &'static str> {
    let trap = &catalog.traps[index];
    let module = &catalog.images[trap.image].module;
    if module.binary.bytes_at(ModuleAddress(trap.address), 1) == Some(PUSHF) {
        return Err("a uprobe on pushf would leave the trap flag set");
    }
    let fetcher = |address| Fetcher { module, domain: Domain::User, address, at_return: false };
    let (mut plan, stack) = (Plan::default(), Expr::Register(x86::SP));
    for note in trap.notes.iter().flat_map(|note| [&stack, note]) {
        plan.add_word(fetcher(trap.address), note);
    }
    for &index in &trap.sites {
        let site = &catalog.sites[index].site;
        let shapes = |at_return| {
            let read =
                site.arguments.iter().filter(move |it| it.at_return == at_return && !it.is_unset);
            read.map(|argument| &argument.shape)
        };
        shapes(false).for_each(|shape| plan.add_shape(fetcher(trap.address), shape));
        let Some(returning) = &site.returning else { continue };
        if module.is_go {
            return Err("Go moves its stacks, so a uprobe cannot pair a return with its call");
        }
        let mut changes_at_return = false;
        shapes(true).for_each(|shape| {
            shape.visit_words(&mut |word| {
                changes_at_return |= matches!(word, Expr::Register(x86::SP | x86::IP))
            })
        });
        let exits = exits::returns(module, returning.entry)
            .filter(|exits| !exits.contains(&trap.address) && !changes_at_return)
            .ok_or("a uprobe could see one of its returns only by replacing the return address")?;
        plan.add_word(fetcher(trap.address), &returning.frame);
        CallerState::sources(&returning.frame)
            .for_each(|it| plan.add_word(fetcher(trap.address), &it));
        for address in exits {
            let mut plan = Plan::default();
            CallerState::sources(&stack.clone().plus(8))
                .for_each(|it| plan.add_word(fetcher(address), &it));
            shapes(true).for_each(|shape| plan.add_shape(fetcher(address), shape));
            probes.push(Probe { purpose: Purpose::Return { site: index }, address, plan });
        }
    }
    probes.push(Probe { purpose: Purpose::Trap(index), address: trap.address, plan });
    Ok(())
}
