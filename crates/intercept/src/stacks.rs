//! The distinct stacks of all threads, and the answers to threads that cannot walk their own.

use arcprof_agent::memory::{MOST_RULES_IN_ANSWER, Word};
use arcprof_agent::rule::{Rule, kind};
use arcprof_collect::LiveMemory;
use arcprof_instrument::intercepts::{DEEPEST_LOCK_CALL, LockKind};
use arcprof_linux::procfs::Memory;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::unwind::{
    Abi, Code, CodeMap, Ending, FrameBase, Register, Registers, Shortcut, unwind_from_call,
};
use arcprof_symbols::{CodePointer, RuntimeAddress};
use rustc_hash::FxHashMap;

use crate::code::{Files, ThreadCode};

const ABI: &Abi = &Abi::X86_64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    File(usize),
    /// In the process with this id.
    Generated(u32),
    Unknown,
    Cut,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub callers: Option<u32>,
    pub place: Place,
    pub address: ModuleAddress,
    pub is_call: bool,
}

impl Node {
    const fn root(place: Place) -> Self {
        Self { callers: None, place, address: ModuleAddress(0), is_call: false }
    }
}

pub struct Stacks {
    pub nodes: Vec<Node>,
    numbers: FxHashMap<Node, u32>,
}

impl Stacks {
    /// The stack of which nothing is known.
    pub const UNKNOWN: u32 = 0;

    pub fn new() -> Self {
        let mut stacks = Self { nodes: Vec::new(), numbers: FxHashMap::default() };
        stacks.number(Node::root(Place::Unknown));
        stacks
    }

    fn number(&mut self, node: Node) -> u32 {
        *self.numbers.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        })
    }

    /// The frames are innermost first.
    fn add(&mut self, frames: &[CodePointer], ending: Ending, code: &ThreadCode, pid: u32) -> u32 {
        let root = (ending == Ending::Cut).then(|| self.number(Node::root(Place::Cut)));
        let stack = frames.iter().rev().fold(root, |callers, &pointer| {
            let inside = pointer.inside();
            let (place, address) = match code.layout.place(inside.0) {
                Some((file, address)) => (Place::File(file), address),
                None if matches!(code.code_at(inside), Some(Code::Generated)) => {
                    (Place::Generated(pid), ModuleAddress(inside.0))
                }
                None => (Place::Unknown, ModuleAddress(0)),
            };
            let is_call = matches!(pointer, CodePointer::Return(_));
            Some(self.number(Node { callers, place, address, is_call }))
        });
        stack.unwrap_or(Self::UNKNOWN)
    }

    /// One that the thread has walked by our rules.
    pub fn add_walked(
        &mut self,
        returns: &[u64],
        is_cut: bool,
        code: &ThreadCode,
        pid: u32,
    ) -> u32 {
        let mut frames =
            Vec::from_iter(returns.iter().map(|&it| CodePointer::Return(RuntimeAddress(it))));
        if let Some(last @ &mut CodePointer::Return(address)) = frames.last_mut()
            && Shortcut::at(address, ABI, code) == Some(Shortcut::Outermost { is_called: false })
        {
            *last = CodePointer::Instruction(address);
        }
        self.add(&frames, if is_cut { Ending::Cut } else { Ending::Whole }, code, pid)
    }

    /// Unwinds a thread that waits, and fills `answer` with the rules of its frames. The words are a
    /// return address and the registers.
    pub fn add_asked(
        &mut self,
        words: &[u64],
        (code, pid, memory): (&ThreadCode, u32, Option<&Memory>),
        answer: &[[Word; 2]; MOST_RULES_IN_ANSWER],
    ) -> u32 {
        let mut registers =
            Registers::new(ABI, RuntimeAddress(words.first().copied().unwrap_or(0)));
        for (number, &value) in (0..32).zip(words.iter().skip(1)) {
            registers.set(Register(number), Some(value));
        }
        let mut frames = Vec::new();
        let ending = unwind_from_call(registers, &LiveMemory::new(memory), code, &mut frames);
        let mut rules = Vec::new();
        for (depth, &(CodePointer::Return(address) | CodePointer::Instruction(address))) in
            frames.iter().enumerate()
        {
            // The agent reads where a rule says, so it gets none that has led nowhere.
            let is_proven = |it: &Shortcut| {
                !matches!(it, Shortcut::Caller { .. })
                    || depth + 1 < frames.len()
                    || ending == Ending::Whole
            };
            if rules.len() < MOST_RULES_IN_ANSWER
                && rules.iter().all(|&(known, _)| known != address.0)
            {
                let rule = Shortcut::at(address, ABI, code).filter(is_proven).and_then(rule_for);
                rules.extend(rule.map(|rule| (address.0, rule.to_word())));
            }
        }
        for ([address, rule], given) in answer.iter().zip(rules.into_iter().chain([(0, 0)])) {
            address.set(given.0);
            rule.set(given.1);
        }
        self.add(&frames, ending, code, pid)
    }

    /// What a wait with this stack is for, if it is for a lock.
    pub fn lock_kind(&self, stack: u32, files: &Files) -> Option<LockKind> {
        let callers = |node: &&Node| Some(&self.nodes[node.callers? as usize]);
        let nodes = std::iter::successors(Some(&self.nodes[stack as usize]), callers);
        nodes.take(1 + DEEPEST_LOCK_CALL).take_while(|node| node.is_call).find_map(|node| {
            let Place::File(file) = node.place else { return None };
            let mut code = files.get(file).plan.intercepts.lock_code.iter();
            code.find(|(addresses, _)| addresses.contains(&node.address.0)).map(|&(_, kind)| kind)
        })
    }
}

fn rule_for(shortcut: Shortcut) -> Option<Rule> {
    Some(match shortcut {
        Shortcut::Outermost { .. } => Rule { kind: kind::OUTERMOST, ..Rule::default() },
        Shortcut::Cut => Rule { kind: kind::CUT, ..Rule::default() },
        Shortcut::Caller { base, offset, return_address_at, frame_pointer_at } => Rule {
            offset: offset.try_into().ok()?,
            frame_pointer_at: frame_pointer_at.unwrap_or(0).try_into().ok()?,
            return_address_at: return_address_at.try_into().ok()?,
            kind: match base {
                FrameBase::StackPointer => kind::FROM_STACK_POINTER,
                FrameBase::FramePointer => kind::FROM_FRAME_POINTER,
                FrameBase::Realigned => kind::REALIGNED,
            },
        },
    })
}
