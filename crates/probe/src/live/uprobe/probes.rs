//! The uprobes that an image needs, or why it must do without.

use arcprof_profile::ModuleAddress;

use super::super::calls::CallerState;
use super::super::catalog::{Catalog, Image};
use super::super::sites::{Action, LiveSite};
use super::plan::Plan;
use crate::arch::x86;
use crate::definition::{Domain, Fetcher};
use crate::exits;
use crate::module::Module;
use crate::value::expr::Expr;

const PUSHF: &[u8] = &[0x9c];

pub enum Purpose {
    /// They have one address.
    Actions(Vec<Action>),
    /// At a `ret`.
    Return { site: usize },
}

pub struct Probe {
    pub purpose: Purpose,
    pub address: u64,
    pub plan: Plan,
}

/// An error is why uprobes would do harm there, or give wrong values.
pub fn plan_image(
    catalog: &Catalog,
    image: usize,
    has_stacks: bool,
) -> Result<Vec<Probe>, &'static str> {
    let Image { module, actions, .. } = &catalog.images[image];
    let is_probe = |action: &&Action| !matches!(action, Action::Start { .. });
    let (mut probes, actions) =
        (Vec::new(), catalog.actions[actions.clone()].iter().filter(is_probe));
    for together in Vec::from_iter(actions.cloned()).chunk_by(|a, b| a.address() == b.address()) {
        if has_stacks {
            return Err("a uprobe does not stop its thread for --stack");
        }
        plan_address(module, together, &mut probes)?;
    }
    probes.iter().find_map(|probe| probe.plan.hazard).map_or(Ok(probes), Err)
}

/// The probe at an address, and those at the returns of each site there that awaits one.
fn plan_address(
    module: &Module,
    actions: &[Action],
    probes: &mut Vec<Probe>,
) -> Result<(), &'static str> {
    let address = actions[0].address();
    if module.binary.bytes_at(ModuleAddress(address), 1) == Some(PUSHF) {
        return Err("a uprobe on pushf would leave the trap flag set");
    }
    let fetcher = |address| Fetcher { module, domain: Domain::User, address, at_return: false };
    let (mut plan, stack) = (Plan::default(), Expr::Register(x86::SP));
    for action in actions {
        if let Action::Note(notes) = action {
            notes
                .values
                .iter()
                .chain([&stack])
                .for_each(|note| plan.add_word(fetcher(address), note));
        }
        let Some(&LiveSite { ref site, index, .. }) = action.site().map(|live| &**live) else {
            continue;
        };
        if site.semaphore.is_some() {
            return Err("one of its markers has a semaphore");
        }
        let shapes = |at_return| {
            let read =
                site.arguments.iter().filter(move |it| it.at_return == at_return && !it.is_unset);
            read.map(|argument| &argument.shape)
        };
        shapes(false).for_each(|shape| plan.add_shape(fetcher(address), shape));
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
            .filter(|exits| !exits.contains(&address) && !changes_at_return)
            .ok_or("a uprobe could see one of its returns only by replacing the return address")?;
        plan.add_word(fetcher(address), &returning.frame.clone().plus(8u64.wrapping_neg()).load(8));
        CallerState::sources(&returning.frame).for_each(|it| plan.add_word(fetcher(address), &it));
        for address in exits {
            let mut plan = Plan::default();
            CallerState::sources(&stack.clone().plus(8))
                .for_each(|it| plan.add_word(fetcher(address), &it));
            shapes(true).for_each(|shape| plan.add_shape(fetcher(address), shape));
            probes.push(Probe { purpose: Purpose::Return { site: index }, address, plan });
        }
    }
    probes.push(Probe { purpose: Purpose::Actions(actions.to_vec()), address, plan });
    Ok(())
}
