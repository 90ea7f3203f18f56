//! The uprobes that an image needs, or why it must do without.

use arcprof_isa::aarch64::instruction::{Instruction, decode, is_in_exclusive_sequence, words};
use arcprof_profile::ModuleAddress;

use super::super::calls::CallerState;
use super::super::catalog::{Catalog, Image};
use super::super::sites::{Action, LiveSite};
use super::plan::Plan;
use crate::arch::Arch;
use crate::definition::{Domain, Fetcher};
use crate::exits;
use crate::module::Module;
use crate::value::expr::Expr;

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
    check_instruction(module, address)?;
    let fetcher = |address| Fetcher { module, domain: Domain::User, address, at_return: false };
    let (mut plan, stack) = (Plan::default(), Expr::Register(module.arch.stack_pointer()));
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
        site.shapes(false).for_each(|shape| plan.add_shape(fetcher(address), shape));
        let Some(returning) = &site.returning else { continue };
        if module.is_go {
            return Err("Go moves its stacks, so a uprobe cannot pair a return with its call");
        }
        let (mut changes_at_return, pc) =
            (false, module.arch.program_counter().map(Expr::Register));
        site.shapes(true).for_each(|shape| {
            shape.visit_words(&mut |word| {
                changes_at_return |= *word == stack || Some(word) == pc.as_ref()
            })
        });
        let exits = exits::returns(module, returning.entry)
            .filter(|exits| !exits.contains(&address) && !changes_at_return)
            .ok_or("a uprobe could see one of its returns only by replacing the return address")?;
        plan.add_word(fetcher(address), &returning.return_address);
        CallerState::sources(&returning.frame).for_each(|it| plan.add_word(fetcher(address), &it));
        for address in exits {
            check_instruction(module, address)?;
            let mut plan = Plan::default();
            CallerState::sources(&stack.clone().plus(module.arch.frame_offset_at_entry()))
                .for_each(|it| plan.add_word(fetcher(address), &it));
            site.shapes(true).for_each(|shape| plan.add_shape(fetcher(address), shape));
            probes.push(Probe { purpose: Purpose::Return { site: index }, address, plan });
        }
    }
    probes.push(Probe { purpose: Purpose::Actions(actions.to_vec()), address, plan });
    Ok(())
}

/// The kernel refuses some instructions without telling, and runs others wrongly.
fn check_instruction(module: &Module, address: u64) -> Result<(), &'static str> {
    const PUSHF: u8 = 0x9c;
    let read = |at, length: usize| {
        let bytes = |length| module.binary.bytes_at(ModuleAddress(at), length as u64);
        (1..=length).rev().find_map(bytes).unwrap_or_default().to_vec()
    };
    if module.arch == Arch::X86_64 {
        let is_pushf = read(address, 1) == [PUSHF];
        return if is_pushf {
            Err("a uprobe on pushf would leave the trap flag set")
        } else {
            Ok(())
        };
    }
    let word = words(&read(address, 4)).next().unwrap_or(0);
    let is_refused = match decode(word, address) {
        Instruction::IndirectBranch { is_authenticated, .. }
        | Instruction::IndirectCall { is_authenticated, .. }
        | Instruction::Return { is_authenticated, .. } => is_authenticated,
        Instruction::LoadLiteral { .. } | Instruction::Syscall | Instruction::Trap => true,
        // `msr`, and whatever is encoded beside the exclusive accesses, such as `ldar` and `cas`.
        _ => word & 0xfff0_0000 == 0xd510_0000 || word & 0x3f00_0000 == 0x0800_0000,
    };
    match is_refused || is_in_exclusive_sequence(address, read) {
        true => Err("the kernel cannot put a uprobe on one of its instructions"),
        false => Ok(()),
    }
}
