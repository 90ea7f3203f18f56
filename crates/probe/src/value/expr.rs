//! A computation of one 64-bit word from a stopped thread.
//!
//! DWARF is compiled to this once for each site. The same tree is then evaluated under ptrace,
//! evaluated over what a uprobe recorded, or written in the kernel's syntax.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{DwOp, Value, ValueType};

/// Why a value cannot be had.
pub type Reason = Cow<'static, str>;

pub const OPTIMISED_OUT: &str = "optimised out";
pub const SHARED_NAME: &str = "several variables have its name";
pub const NULL_POINTER: &str = "null pointer";

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Missing(Reason),
    Constant(u64),
    /// A link-time address, which moves with its module.
    Address(u64),
    Register(u16),
    /// Bits 64 to 127 of a vector or x87 register.
    UpperHalf(u16),
    Load {
        address: Arc<Expr>,
        size: u8,
    },
    Offset(Arc<Expr>, u64),
    Bits {
        of: Arc<Expr>,
        shift: u8,
        width: u8,
    },
    /// A unary operation ignores its second operand.
    Apply(DwOp, ValueType, Arc<[Expr; 2]>),
    Convert {
        of: Arc<Expr>,
        from: ValueType,
        to: ValueType,
    },
    /// A condition, the value if it is not zero, and the value if it is.
    Select(Arc<[Expr; 3]>),
    /// What `value` was when `function` was entered for the frame at `frame`.
    AtEntry {
        function: u64,
        frame: Arc<Expr>,
        value: Arc<Expr>,
    },
}

/// A thread at a hit, or what was recorded of it.
pub trait Machine {
    fn register(&self, number: u16) -> Result<u128, Reason>;
    fn load(&self, address: u64, size: u8) -> Result<u64, Reason>;
    /// At most `limit` bytes, up to a NUL if `terminated`, and whether their end was reached.
    fn text(&self, address: u64, limit: usize, terminated: bool)
    -> Result<(Vec<u8>, bool), Reason>;

    /// Whether its stack is still as it was at the hit.
    fn stands_still(&self) -> bool {
        false
    }

    /// The functions on its stack, innermost first, if that was recorded with the hit.
    fn recorded_stack(&self) -> Option<Rc<[String]>> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub machine: &'a dyn Machine,
    /// Run-time addresses minus link-time ones, for the site's module.
    pub bias: u64,
    /// Looks up `AtEntry` by the function's link-time address, the frame and the value.
    pub entries: &'a dyn Fn(u64, u64, &Expr) -> Result<u64, Reason>,
}

pub fn unreadable(address: u64) -> Reason {
    format!("cannot read memory at {address:#x}").into()
}

pub fn low_bits(word: u64, width: u64) -> u64 {
    if width >= 64 { word } else { word & ((1 << width) - 1) }
}

/// From up to eight bytes, the lowest first.
pub fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Expr {
    pub fn missing(reason: &'static str) -> Self {
        Self::Missing(reason.into())
    }

    pub fn plus(self, offset: u64) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(value.wrapping_add(offset)),
            Self::Address(address) => Self::Address(address.wrapping_add(offset)),
            Self::Offset(base, first) => {
                Arc::unwrap_or_clone(base).plus(first.wrapping_add(offset))
            }
            Self::Missing(_) => self,
            _ if offset == 0 => self,
            _ => Self::Offset(self.into(), offset),
        }
    }

    pub fn load(self, size: u8) -> Self {
        Self::Load { address: self.into(), size }.folded()
    }

    pub fn bits(self, shift: u8, width: u8) -> Self {
        match self {
            _ if shift == 0 && width >= 64 => self,
            Self::Load { size, .. } if shift == 0 && width >= size * 8 => self,
            _ => Self::Bits { of: self.into(), shift, width }.folded(),
        }
    }

    pub fn apply(operation: DwOp, kind: ValueType, left: Self, right: Self) -> Self {
        match (operation, kind, &right) {
            (gimli::DW_OP_plus, ValueType::Generic, &Self::Constant(offset)) => left.plus(offset),
            (gimli::DW_OP_minus, ValueType::Generic, &Self::Constant(offset)) => {
                left.plus(offset.wrapping_neg())
            }
            _ => Self::Apply(operation, kind, [left, right].into()).folded(),
        }
    }

    /// Works out now what depends on nothing, and passes on the reason of a missing operand.
    pub fn folded(self) -> Self {
        if let Some(missing) = self.operands().iter().find(|part| matches!(part, Self::Missing(_)))
        {
            return missing.clone();
        }
        let constant = |operand: &Self| match operand {
            Self::Constant(value) => Ok(*value),
            _ => Err(Reason::default()),
        };
        self.compute(&constant).map_or(self, Self::Constant)
    }

    /// What must be evaluated at the same hit to evaluate this.
    pub fn operands(&self) -> &[Self] {
        match self {
            Self::Load { address: one, .. }
            | Self::Offset(one, _)
            | Self::Bits { of: one, .. }
            | Self::Convert { of: one, .. }
            | Self::AtEntry { frame: one, .. } => std::slice::from_ref(one),
            Self::Apply(_, _, two) => &two[..],
            Self::Select(three) => &three[..],
            _ => &[],
        }
    }

    /// Stops at the limit, since operands are shared and the tree may be vast.
    pub fn has_at_most(&self, nodes: usize) -> bool {
        fn spend(expr: &Expr, left: usize) -> Option<usize> {
            expr.operands().iter().try_fold(left.checked_sub(1)?, |left, it| spend(it, left))
        }
        spend(self, nodes).is_some()
    }

    /// Visits operands before what uses them.
    pub fn visit<'a>(&'a self, visitor: &mut dyn FnMut(&'a Self)) {
        self.operands().iter().for_each(|operand| operand.visit(visitor));
        visitor(self);
    }

    /// The base and the constant that is added to it.
    pub fn split_offset(&self) -> (&Self, i64) {
        match self {
            Self::Offset(base, offset) => (base, *offset as i64),
            _ => (self, 0),
        }
    }

    pub fn evaluate(&self, context: &Context) -> Result<u64, Reason> {
        let Context { machine, bias, entries } = *context;
        let evaluate = |operand: &Self| operand.evaluate(context);
        match self {
            Self::Missing(reason) => Err(reason.clone()),
            Self::Constant(value) => Ok(*value),
            Self::Address(address) => Ok(address.wrapping_add(bias)),
            Self::Register(number) => Ok(machine.register(*number)? as u64),
            Self::UpperHalf(number) => Ok((machine.register(*number)? >> 64) as u64),
            Self::Load { address, size } => machine.load(evaluate(address)?, *size),
            Self::AtEntry { function, frame, value } => entries(*function, evaluate(frame)?, value),
            _ => self.compute(&evaluate),
        }
    }

    /// The cases that need only their operands.
    fn compute(&self, operand: &dyn Fn(&Self) -> Result<u64, Reason>) -> Result<u64, Reason> {
        let result = match self {
            Self::Offset(base, offset) => return Ok(operand(base)?.wrapping_add(*offset)),
            Self::Bits { of, shift, width } => {
                return Ok(low_bits(operand(of)? >> shift, (*width).into()));
            }
            Self::Select(parts) => {
                return operand(&parts[if operand(&parts[0])? != 0 { 1 } else { 2 }]);
            }
            Self::Convert { of, from, to } => convert(typed(operand(of)?, *from), *to),
            Self::Apply(operation, kind, parts) => apply(
                *operation,
                typed(operand(&parts[0])?, *kind),
                typed(operand(&parts[1])?, *kind),
            ),
            _ => return Err(Reason::default()),
        };
        result.and_then(untyped).map_err(|error| format!("cannot be computed: {error}").into())
    }
}

fn typed(word: u64, kind: ValueType) -> Value {
    match kind {
        ValueType::F32 => Value::F32(f32::from_bits(word as u32)),
        ValueType::F64 => Value::F64(f64::from_bits(word)),
        _ => Value::from_u64(kind, word).unwrap_or(Value::Generic(word)),
    }
}

fn untyped(value: Value) -> gimli::Result<u64> {
    match value {
        Value::F32(number) => Ok(number.to_bits().into()),
        Value::F64(number) => Ok(number.to_bits()),
        _ => value.to_u64(!0),
    }
}

fn convert(value: Value, to: ValueType) -> gimli::Result<Value> {
    use ValueType::{F32, F64, Generic, I8, I16, I32, I64};
    // gimli would take a negative integer for a large unsigned one.
    match (value.value_type(), to) {
        (Generic | I8 | I16 | I32 | I64, F32 | F64) => {
            Value::F64(value.to_u64(!0)? as i64 as f64).convert(to, !0)
        }
        _ => value.convert(to, !0),
    }
}

fn apply(operation: DwOp, left: Value, right: Value) -> gimli::Result<Value> {
    let binary = match operation {
        gimli::DW_OP_abs => return left.abs(!0),
        gimli::DW_OP_neg => return left.neg(!0),
        gimli::DW_OP_not => return left.not(!0),
        gimli::DW_OP_and => Value::and,
        gimli::DW_OP_div => Value::div,
        gimli::DW_OP_minus => Value::sub,
        gimli::DW_OP_mod => Value::rem,
        gimli::DW_OP_mul => Value::mul,
        gimli::DW_OP_or => Value::or,
        gimli::DW_OP_plus => Value::add,
        gimli::DW_OP_shl => Value::shl,
        gimli::DW_OP_shr => Value::shr,
        gimli::DW_OP_shra => Value::shra,
        gimli::DW_OP_xor => Value::xor,
        gimli::DW_OP_eq => Value::eq,
        gimli::DW_OP_ge => Value::ge,
        gimli::DW_OP_gt => Value::gt,
        gimli::DW_OP_le => Value::le,
        gimli::DW_OP_lt => Value::lt,
        gimli::DW_OP_ne => Value::ne,
        _ => return Err(gimli::Error::InvalidExpression(operation)),
    };
    binary(left, right, !0)
}
