//! How to get from a frame's registers to its caller's.

use gimli::{CfaRule, EvaluationResult, Location, Register, RegisterRule, UnwindExpression, Value};

use super::rule::Rule;
use super::{registers::Registers, stack::StackMemory, table::UnwindTable};

#[expect(clippy::large_enum_variant, reason = "nearly every step is the large one")]
pub enum Step {
    Caller(Registers),
    Outermost,
    Unknown,
}

impl From<Option<Registers>> for Step {
    fn from(caller: Option<Registers>) -> Self {
        caller.map_or(Self::Unknown, Self::Caller)
    }
}

impl Rule {
    pub fn step(
        &self,
        table: &UnwindTable,
        registers: &Registers,
        stack: &impl StackMemory,
    ) -> Step {
        if self.is_outermost() {
            return Step::Outermost;
        }
        match (Frame { rule: self, table, registers, stack }).caller() {
            Some(caller) if caller.pc.0 == 0 => Step::Outermost,
            caller => caller.into(),
        }
    }
}

struct Frame<'a, M> {
    rule: &'a Rule,
    table: &'a UnwindTable,
    registers: &'a Registers,
    stack: &'a M,
}

impl<M: StackMemory> Frame<'_, M> {
    fn caller(&self) -> Option<Registers> {
        let abi = self.registers.abi;
        let cfa = match &self.rule.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                match self.registers.get(*register) {
                    Some(base) => base.wrapping_add_signed(*offset),
                    None => self
                        .registers
                        .get(abi.fp)?
                        .wrapping_sub(self.rule.record_offset(abi)? as u64),
                }
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        let mut caller = self.registers.clone();
        caller.set(abi.sp, Some(cfa));
        let mut return_address = self.registers.get(self.rule.return_address);
        for (register, rule) in &self.rule.registers {
            let value = self.recover(*register, rule, cfa);
            caller.set(*register, value);
            if *register == self.rule.return_address {
                return_address = value;
            }
        }
        caller.pc.0 = return_address? & abi.address_mask;
        Some(caller)
    }

    fn recover(&self, register: Register, rule: &RegisterRule<usize>, cfa: u64) -> Option<u64> {
        let saved_at = |address: u64| {
            // An epilogue has popped it already, and compilers do not say so.
            let is_restored =
                || Some(address) < self.registers.sp() && register != self.rule.return_address;
            let saved = self.stack.word(self.registers.abi, address);
            saved.or_else(|| self.registers.get(register).filter(|_| is_restored()))
        };
        match rule {
            RegisterRule::Undefined | RegisterRule::Architectural => None,
            RegisterRule::SameValue => self.registers.get(register),
            RegisterRule::Offset(offset) => saved_at(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => self.registers.get(*other),
            RegisterRule::Expression(expression) => saved_at(self.evaluate(expression, Some(cfa))?),
            RegisterRule::ValExpression(expression) => self.evaluate(expression, Some(cfa)),
            RegisterRule::Constant(value) => Some(*value),
        }
    }

    fn evaluate(&self, expression: &UnwindExpression<usize>, cfa: Option<u64>) -> Option<u64> {
        let mut evaluation =
            self.table.expression(self.rule.section, expression)?.evaluation(self.rule.encoding);
        evaluation.set_max_iterations(256);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.registers.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => evaluation
                    .resume_with_memory(Value::Generic(self.stack.read(address, size.into())?)),
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
