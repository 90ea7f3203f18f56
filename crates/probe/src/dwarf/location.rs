//! Runs a DWARF expression on symbols instead of numbers, which compiles it.

use std::cell::Cell;

use arcprof_symbols::dwarf::Reader;
use gimli::{Reader as _, *};

use super::die::Die;
use super::frame::{Frame, calls_passing};
use super::types::encoding;
use crate::value::expr::{Expr, OPTIMISED_OUT};
use crate::value::storage::{Piece, Storage};

const UNSUPPORTED: &str = "its location uses a DWARF operation that is not supported";
const DAMAGED: &str = "its location is damaged";
const TOO_LONG: &str = "its location takes too many steps to compute";
/// These bound loops, references between variables, and trees that double with each step.
const MOST_STEPS: u32 = 1000;
const MOST_NESTING: u32 = 12;
const MOST_NESTED_STEPS: u32 = 100_000;
const MOST_NODES: usize = 4000;
/// How many callers up a removed parameter is followed, and through how many calls in each.
const MOST_CALLERS: usize = 2;
const MOST_CALLS: usize = 64;

thread_local! {
    static NESTING: Cell<u32> = const { Cell::new(0) };
    /// Those of the outermost expression and of all that it refers to.
    static NESTED_STEPS: Cell<u32> = const { Cell::new(0) };
}

type Outcome<T> = std::result::Result<T, &'static str>;

impl<'a, 'd> Frame<'_, 'a, 'd> {
    pub fn base(&self) -> Expr {
        let code =
            self.function.own(DW_AT_frame_base).and_then(|base| self.select(self.function, base));
        match code.map(|code| compile(self, self.function, code, false)) {
            Some(Storage::Memory(address)) => address,
            Some(register) => register.bits(0, 64),
            None => Expr::missing("the function has no frame base"),
        }
    }

    /// A parameter that a clone does not take, from what each call says that it would have been.
    pub fn removed_parameter(&self, parameter: Die<'a, 'd>) -> Expr {
        let mut value = Expr::missing(OPTIMISED_OUT);
        let depth = std::iter::successors(self.callee, |frame| frame.callee).count();
        if depth >= MOST_CALLERS || self.dwarf.module.arch == crate::arch::Arch::Ppc64le {
            return value;
        }
        let returns_to = self.return_address();
        for (after, passed) in calls_passing(parameter).into_iter().take(MOST_CALLS) {
            let code = passed.own(DW_AT_call_value).or(passed.own(DW_AT_GNU_call_site_value));
            let (Some(AttributeValue::Exprloc(code)), Some(function)) =
                (code, self.dwarf.function_at(after - 1))
            else {
                continue;
            };
            let caller = self.called_by(&function, after - 1);
            let Storage::Memory(passed) = compile(&caller, passed, code, true) else { continue };
            let is_it = Expr::apply(
                DW_OP_eq,
                ValueType::Generic,
                returns_to.clone(),
                self.dwarf.module.address(after),
            );
            value = Expr::Select([is_it, passed, value].into());
        }
        value
    }

    /// Where `variable` is here.
    pub fn storage_of(&self, variable: Die<'a, 'd>) -> Storage {
        if let Some((owner, location)) = variable.inherited(DW_AT_location) {
            let code = self.select(owner, location);
            return code.map_or(Storage::missing("optimised out at this address"), |code| {
                compile(self, owner, code, true)
            });
        }
        match variable.inherited(DW_AT_const_value) {
            Some((_, AttributeValue::Block(bytes))) => Storage::Bytes(bytes.to_vec()),
            Some((_, AttributeValue::Data16(number))) => {
                Storage::Bytes(number.to_le_bytes().into())
            }
            Some((_, AttributeValue::Sdata(number))) => {
                Storage::Bytes(i128::from(number).to_le_bytes().into())
            }
            Some((owner, value)) => match (value.udata_value(), owner.unit.attr_string(value)) {
                (Some(number), _) => Storage::Bytes(u128::from(number).to_le_bytes().into()),
                (_, Ok(text)) => Storage::Bytes([&*text, b"\0"].concat()),
                _ => Storage::missing(OPTIMISED_OUT),
            },
            None => Storage::missing(OPTIMISED_OUT),
        }
    }
}

/// `may_use_base` is false for the frame base itself.
fn compile<'a, 'd>(
    frame: &Frame<'_, 'a, 'd>,
    owner: Die<'a, 'd>,
    code: Expression<Reader<'d>>,
    may_use_base: bool,
) -> Storage {
    if NESTING.get() >= MOST_NESTING {
        return Storage::missing(TOO_LONG);
    }
    if NESTING.replace(NESTING.get() + 1) == 0 {
        NESTED_STEPS.set(0);
    }
    let steps = Cell::new(0);
    let (stack, pieces) = Default::default();
    let compiler = Compiler {
        frame,
        owner,
        whole: code.0,
        may_use_base,
        steps: &steps,
        stack,
        pieces,
        place: None,
    };
    let place = compiler.run(code.0).unwrap_or_else(Storage::missing);
    NESTING.set(NESTING.get() - 1);
    place
}

#[derive(Clone)]
struct Compiler<'c, 'a, 'd> {
    frame: &'c Frame<'c, 'a, 'd>,
    owner: Die<'a, 'd>,
    whole: Reader<'d>,
    may_use_base: bool,
    steps: &'c Cell<u32>,
    stack: Vec<(Expr, ValueType)>,
    pieces: Vec<Piece>,
    /// Set by an operation that names something other than memory.
    place: Option<Storage>,
}

impl<'d> Compiler<'_, '_, 'd> {
    fn run(mut self, mut code: Reader<'d>) -> Outcome<Storage> {
        while let Some(&opcode) = code.first() {
            self.steps.set(self.steps.get() + 1);
            NESTED_STEPS.set(NESTED_STEPS.get() + 1);
            if self.steps.get() > MOST_STEPS || NESTED_STEPS.get() > MOST_NESTED_STEPS {
                return Err(TOO_LONG);
            }
            match Operation::parse(&mut code, self.owner.unit.encoding()).or(Err(UNSUPPORTED))? {
                Operation::Skip { target } => code = self.jump(code, target)?,
                Operation::Bra { target } => match self.pop()?.0 {
                    Expr::Constant(0) => {}
                    Expr::Constant(_) => code = self.jump(code, target)?,
                    condition => {
                        let taken = self.clone().run(self.jump(code, target)?)?;
                        return either(&condition, taken, self.run(code)?);
                    }
                },
                Operation::Piece { size_in_bits, bit_offset } => {
                    let place = self.finish();
                    self.pieces.push(Piece {
                        place,
                        width: size_in_bits,
                        skip: bit_offset.unwrap_or(0).min(1 << 32),
                    });
                }
                operation => {
                    if let Err(reason) = self.step(DwOp(opcode), operation) {
                        // The other pieces may still be whole.
                        self.place = Some(Storage::missing(reason));
                        code = self.next_piece(code);
                    }
                }
            }
        }
        Ok(if self.pieces.is_empty() { self.finish() } else { Storage::Pieces(self.pieces) })
    }

    fn jump(&self, code: Reader<'d>, distance: i16) -> Outcome<Reader<'d>> {
        let mut target = self.whole;
        let offset = (self.whole.len() - code.len()).checked_add_signed(distance.into());
        target.skip(offset.ok_or(DAMAGED)?).or(Err(DAMAGED)).map(|()| target)
    }

    fn next_piece(&self, mut code: Reader<'d>) -> Reader<'d> {
        loop {
            let before = code;
            if let Ok(Operation::Piece { .. }) | Err(_) =
                Operation::parse(&mut code, self.owner.unit.encoding())
            {
                return before;
            }
        }
    }

    fn finish(&mut self) -> Storage {
        let address =
            std::mem::take(&mut self.stack).pop().map(|(address, _)| Storage::Memory(address));
        self.place.take().or(address).unwrap_or(Storage::missing(OPTIMISED_OUT))
    }

    fn push(&mut self, value: (Expr, ValueType)) -> Outcome<()> {
        value.0.has_at_most(MOST_NODES).then(|| self.stack.push(value)).ok_or(TOO_LONG)
    }

    fn pop(&mut self) -> Outcome<(Expr, ValueType)> {
        self.stack.pop().ok_or(DAMAGED)
    }

    fn step(&mut self, opcode: DwOp, operation: Operation<Reader<'d>>) -> Outcome<()> {
        let (frame, owner, depth) = (self.frame, self.owner, self.stack.len());
        let below = |count: usize| depth.checked_sub(count).ok_or(DAMAGED);
        let referred = |offset| owner.follow(AttributeValue::DebugInfoRef(offset)).ok_or(DAMAGED);
        match operation {
            Operation::Nop => {}
            Operation::Uninitialized => return Err("not yet initialised"),
            Operation::Drop => drop(self.pop()?),
            Operation::Pick { index } => {
                self.stack.push(self.stack[below(usize::from(index) + 1)?].clone())
            }
            Operation::Swap => self.stack[below(2)?..].reverse(),
            Operation::Rot => self.stack[below(3)?..].rotate_right(1),
            Operation::Register { register } => self.place = Some(frame.register(register.0)),
            Operation::StackValue => self.place = Some(Storage::Value(self.pop()?.0)),
            Operation::ImplicitValue { data } => self.place = Some(Storage::Bytes(data.to_vec())),
            Operation::ImplicitPointer { value, byte_offset } => {
                let target = Storage::PointerTo(frame.storage_of(referred(value)?).into())
                    .pointee(byte_offset);
                self.place = Some(Storage::PointerTo(target.into()));
            }
            Operation::VariableValue { offset } => {
                let variable = referred(offset)?;
                let width = frame.dwarf.type_of(variable).width().clamp(8, 64);
                self.push((frame.storage_of(variable).bits(0, width), ValueType::Generic))?;
            }
            operation => {
                let value = self.value(opcode, operation)?;
                self.push(value)?;
            }
        }
        Ok(())
    }

    /// The operations that leave one new value on the stack.
    fn value(
        &mut self,
        opcode: DwOp,
        operation: Operation<Reader<'d>>,
    ) -> Outcome<(Expr, ValueType)> {
        use Operation::*;
        let (frame, owner) = (self.frame, self.owner);
        let generic = |word| (word, ValueType::Generic);
        let address = |address| {
            if address == 0 {
                Expr::missing(OPTIMISED_OUT)
            } else {
                frame.dwarf.module.address(address)
            }
        };
        Ok(match operation {
            UnsignedConstant { value } => generic(Expr::Constant(value)),
            SignedConstant { value } => generic(Expr::Constant(value as u64)),
            Address { address: value } => generic(address(value)),
            AddressIndex { index } => generic(address(owner.unit.address(index).or(Err(DAMAGED))?)),
            ConstantIndex { index } => {
                generic(Expr::Constant(owner.unit.address(index).or(Err(DAMAGED))?))
            }
            FrameOffset { offset } if self.may_use_base => {
                generic(frame.base().plus(offset as u64))
            }
            CallFrameCFA => generic(frame.canonical_address()),
            TLS => generic(frame.dwarf.module.thread_local(self.pop()?.0)),
            ParameterRef { offset } => generic(frame.removed_parameter(owner.at(offset))),
            RegisterOffset { register, offset, base_type } => {
                (frame.register(register.0).bits(0, 64).plus(offset as u64), self.kind(base_type)?)
            }
            Deref { base_type, size: size @ 1..=8, space: false } => {
                (self.pop()?.0.load(size), self.kind(base_type)?)
            }
            TypedLiteral { base_type, value } => {
                (Storage::Bytes(value.to_vec()).bits(0, 64), self.kind(base_type)?)
            }
            Reinterpret { base_type } => (self.pop()?.0, self.kind(base_type)?),
            Convert { base_type } => {
                let ((of, from), to) = (self.pop()?, self.kind(base_type)?);
                (Expr::Convert { of: of.into(), from, to }.folded(), to)
            }
            EntryValue { expression } => self.entry_value(expression)?,
            PlusConstant { value } => {
                let (left, kind) = self.pop()?;
                (Expr::apply(DW_OP_plus, kind, left, Expr::Constant(value)), kind)
            }
            Abs | Neg | Not => {
                let (operand, kind) = self.pop()?;
                (Expr::apply(opcode, kind, operand, Expr::Constant(0)), kind)
            }
            And | Div | Minus | Mod | Mul | Or | Plus | Shl | Shr | Shra | Xor => {
                let ((right, _), (left, kind)) = (self.pop()?, self.pop()?);
                (Expr::apply(opcode, kind, left, right), kind)
            }
            Eq | Ge | Gt | Le | Lt | Ne => {
                let ((right, _), (left, kind)) = (self.pop()?, self.pop()?);
                generic(Expr::apply(opcode, kind, left, right))
            }
            _ => return Err(UNSUPPORTED),
        })
    }

    fn entry_value(&self, code: Reader<'d>) -> Outcome<(Expr, ValueType)> {
        let kind = match Operation::parse(&mut { code }, self.owner.unit.encoding()) {
            Ok(Operation::RegisterOffset { base_type, .. }) => self.kind(base_type)?,
            _ => ValueType::Generic,
        };
        let value = match compile(&self.frame.at_entry(), self.owner, Expression(code), true) {
            Storage::Memory(value) => value,
            register => register.bits(0, 64),
        };
        Ok((self.frame.entry_value(value), kind))
    }

    fn kind(&self, base_type: UnitOffset) -> Outcome<ValueType> {
        if base_type.0 == 0 {
            return Ok(ValueType::Generic);
        }
        let die = self.owner.at(base_type);
        let encoding = encoding(die).map(|encoding| match encoding {
            DW_ATE_signed_char => DW_ATE_signed,
            DW_ATE_unsigned_char | DW_ATE_boolean => DW_ATE_unsigned,
            other => other,
        });
        let described = encoding.zip(die.number(DW_AT_byte_size));
        described
            .and_then(|(encoding, size)| ValueType::from_encoding(encoding, size))
            .ok_or(UNSUPPORTED)
    }
}

/// The place that is `taken` if `condition` holds, and `other` if not.
fn either(condition: &Expr, taken: Storage, other: Storage) -> Outcome<Storage> {
    let select = |taken, other| Expr::Select([condition.clone(), taken, other].into());
    Ok(match (taken, other) {
        (taken, other) if taken == other => taken,
        (Storage::Value(taken), Storage::Value(other)) => Storage::Value(select(taken, other)),
        (Storage::Memory(taken), Storage::Memory(other)) => Storage::Memory(select(taken, other)),
        (Storage::Pieces(taken), Storage::Pieces(other)) if taken.len() == other.len() => {
            let pieces = taken.into_iter().zip(other).map(|(taken, other)| {
                Ok(Piece { place: either(condition, taken.place, other.place)?, ..taken })
            });
            Storage::Pieces(pieces.collect::<Outcome<_>>()?)
        }
        _ => return Err(UNSUPPORTED),
    })
}
