//! A hit as the kernel's probes recorded it.

use std::rc::Rc;

use super::plan::{NOT_FETCHED, PAGE, Plan, Text};
use crate::value::expr::{Context, Expr, Machine, Reason, low_bits, unreadable, word_of};

/// The kernel cuts a string here.
pub const LONGEST_TEXT: usize = 4096;

/// `None` where the memory could not be read.
pub type Fetched = Option<Vec<u8>>;

pub struct Recorded<'a> {
    plan: &'a Plan,
    fields: &'a [u8],
    texts: &'a [Fetched],
    /// The address of each word that is a load, as far as they are worked out.
    addresses: Vec<Option<u64>>,
    /// Finds the string at an address in a read-only part of one of the process's files.
    pub literal: &'a dyn Fn(u64) -> Fetched,
    pub stack: &'a dyn Fn() -> Option<Rc<[String]>>,
}

pub fn is_in_kernel(address: u64) -> bool {
    address >> 63 == 1
}

impl<'a> Recorded<'a> {
    pub fn new(plan: &'a Plan, fields: &'a [u8], texts: &'a [Fetched]) -> Self {
        let addresses = Vec::new();
        let mut recorded =
            Self { plan, fields, texts, addresses, literal: &|_| None, stack: &|| None };
        for (index, word) in plan.words.iter().enumerate() {
            if let Expr::Load { address, .. } = &word.source {
                let address = recorded.evaluate(address);
                recorded.addresses.resize(index, None);
                recorded.addresses.push(address);
            }
        }
        recorded
    }

    pub fn evaluate(&self, word: &Expr) -> Option<u64> {
        let entries = &|_, _, _: &Expr| Err(NOT_FETCHED.into());
        word.evaluate(&Context { machine: self, bias: 0, entries }).ok()
    }

    fn field(&self, index: usize) -> Result<u64, Reason> {
        let word = &self.plan.words[index];
        let bytes = self.fields.get(word.offset..word.offset + word.size).ok_or(NOT_FETCHED)?;
        Ok(word_of(bytes))
    }

    /// The kernel's objects are in memory as a whole, and a process's only page by page.
    fn was_read(&self, index: usize, address: u64) -> bool {
        let word = &self.plan.words[index];
        word.witness.is_none_or(|witness| {
            let Expr::Load { address: own, .. } = &word.source else { return false };
            let [own, other] =
                [own, &self.plan.texts[witness].address].map(|it| it.split_offset().1);
            let page = address.wrapping_add_signed(other.wrapping_sub(own)) / PAGE;
            let last = address.wrapping_add(word.size as u64 - 1);
            self.texts[witness].is_some()
                && (is_in_kernel(address) || [address / PAGE, last / PAGE] == [page; 2])
        })
    }

    fn left_out(&self) -> Reason {
        self.plan.obstacle.clone().unwrap_or(NOT_FETCHED.into())
    }
}

fn failure(address: u64) -> Reason {
    match is_in_kernel(address) || address < PAGE {
        true => unreadable(address),
        false => format!("{}, or its page is not loaded yet", unreadable(address)).into(),
    }
}

impl Machine for Recorded<'_> {
    fn register(&self, number: u16) -> Result<u128, Reason> {
        let index = self.plan.words.iter().position(|word| word.source == Expr::Register(number));
        self.field(index.ok_or_else(|| self.left_out())?).map(Into::into)
    }

    fn load(&self, address: u64, size: u8) -> Result<u64, Reason> {
        let is_it = |&index: &usize| {
            self.addresses[index] == Some(address) && self.plan.words[index].size >= size.into()
        };
        let mut candidates = (0..self.addresses.len()).filter(is_it).peekable();
        candidates.peek().ok_or_else(|| self.left_out())?;
        let index = candidates.find(|&index| self.was_read(index, address));
        Ok(low_bits(self.field(index.ok_or_else(|| failure(address))?)?, u64::from(size) * 8))
    }

    fn text(
        &self,
        address: u64,
        limit: usize,
        terminated: bool,
    ) -> Result<(Vec<u8>, bool), Reason> {
        let is_it = |text: &Text| terminated && self.evaluate(&text.address) == Some(address);
        let index = self.plan.texts.iter().position(is_it).ok_or_else(|| self.left_out())?;
        // A probe cannot wait for a page, and the first use of a literal is often a system call's.
        let fetched = self.texts[index].clone().or_else(|| (self.literal)(address));
        let mut bytes = fetched.ok_or_else(|| failure(address))?;
        let longest = LONGEST_TEXT - usize::from(is_in_kernel(address));
        let has_ended = bytes.len() <= limit && bytes.len() < longest;
        bytes.truncate(limit);
        Ok((bytes, has_ended))
    }

    fn recorded_stack(&self) -> Option<Rc<[String]>> {
        (self.stack)()
    }
}
