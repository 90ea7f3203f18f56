//! What an argument of a specification means at one point.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gimli::{DW_AT_calling_convention, DW_AT_external, DW_AT_location, DW_LANG_Rust};

use super::points::{Finder, Point};
use super::{Capture, prologue};
use crate::arch::Arch;
use crate::dwarf::die::Die;
use crate::dwarf::frame::Frame;
use crate::dwarf::variables::{self, Variable};
use crate::spec::{Argument, Cast, Root, Step};
use crate::value::abi;
use crate::value::expr::Expr;
use crate::value::place::Place;
use crate::value::shape::Shape;
use crate::value::types::{Format, Kind, Record, Type};

pub struct Scope<'s, 'a, 'd> {
    pub finder: Finder<'s, 'a, 'd>,
    pub point: &'s Point<'a, 'd>,
    pub is_return: bool,
}

/// A variable, or a part of one.
struct Object {
    place: Place,
    of: Rc<Type>,
    /// Where a bit field starts in `place`, and the width of any value, in bits.
    offset: u64,
    width: u64,
    at_return: bool,
    is_unset: bool,
}

impl Object {
    fn new(place: Place, of: Rc<Type>) -> Self {
        Self { place, offset: 0, width: of.width(), of, at_return: false, is_unset: false }
    }

    fn moved(self, place: Place, of: Rc<Type>) -> Self {
        Self { at_return: self.at_return, is_unset: self.is_unset, ..Self::new(place, of) }
    }

    fn capture(self, name: &str, cast: Option<Cast>) -> Capture {
        let Self { place, of, offset, width, at_return, is_unset } = self;
        let (type_name, shape) = match (cast, &of.kind) {
            (None, Kind::Scalar(format)) => (of.name.clone(), Shape::scalar(&place, offset, width, format.clone())),
            (None, _) => (of.name.clone(), Shape::of(&place, &of, width)),
            (Some(Cast::String), Kind::Record(_)) if of.name == "&str" => ("string".into(), Shape::of(&place, &of, width)),
            (Some(Cast::String), kind) => {
                let holds_text = matches!(kind, Kind::Array { .. } | Kind::Record(_)) || of.size != 8 || of.name == MEMORY;
                let address = match place {
                    Place::Memory(address) if holds_text => address,
                    _ if holds_text => Expr::missing("it is not in memory"),
                    pointer => pointer.bits(0, 64),
                };
                ("string".into(), Shape::string(address, None))
            }
            (Some(Cast::Bits { width, offset, container }), _) => {
                (format!("b{width}@{offset}/{container}"), Shape::scalar(&place, offset, width, Format::Unsigned))
            }
            (Some(Cast::Number(letter, size)), _) => {
                let format = match letter {
                    's' => Format::Signed,
                    'u' => Format::Unsigned,
                    'f' => Format::Float,
                    _ => Format::Hex,
                };
                let bits = size.map_or(of.width().clamp(8, 64), |size| size * 8);
                let width = if width < of.width() { width.min(bits) } else { bits };
                (format!("{letter}{bits}"), Shape::scalar(&place, offset, width, format))
            }
        };
        let is_plain_pointer = cast.is_none() && matches!(of.kind, Kind::Pointer { .. });
        Capture { name: name.into(), type_name, shape, at_return, is_unset, is_plain_pointer }
    }
}

/// The type of `+OFFSET(...)`, whose string starts at that address.
const MEMORY: &str = "x64 in memory";

impl Capture {
    pub(super) fn unavailable(name: &str, reason: &anyhow::Error) -> Self {
        let place = Place::Value(Expr::Missing(reason.to_string().into()));
        Object::new(place, Type::new("unknown", 0, Kind::Opaque)).capture(name, None)
    }
}

impl<'a, 'd> Scope<'_, 'a, 'd> {
    pub fn captures(&self, argument: &Argument, warnings: &mut Vec<String>) -> Result<Vec<Capture>> {
        let arch = self.finder.module.arch;
        let raw = |place| Object { at_return: self.is_return, ..Object::new(place, Type::word()) };
        let root = match &argument.root {
            Root::Parameters | Root::Variables => {
                if self.point.instance.is_none() {
                    let module = self.finder.module.name();
                    warnings.push(format!(
                        "{module} has no debug information for what `{}` means; build with -g, or use $arg1, $arg2 and so on",
                        argument.name
                    ));
                }
                return Ok(self.all(argument.root == Root::Variables));
            }
            Root::ReturnValue => self.result(warnings),
            Root::Variable(name) => self.named(name)?,
            Root::Register(name) => {
                raw(Place::Register(arch.register_number(name).with_context(|| format!("there is no register %{name}"))?))
            }
            Root::Stack => raw(Place::Register(arch.stack_pointer())),
            Root::Nth(index) => Object::new(self.nth_argument(*index)?, Type::word()),
        };
        let object = argument.steps.iter().try_fold(root, |object, step| self.step(object, step))?;
        Ok(vec![object.capture(&argument.name, argument.cast)])
    }

    /// The parameters, and the locals too if `with_locals`.
    pub fn all(&self, with_locals: bool) -> Vec<Capture> {
        let (Some(frame), Some(instance)) = (self.point.frame(self.finder), &self.point.instance) else {
            return Vec::new();
        };
        let variables = match with_locals {
            true => variables::in_scope(instance.die, self.point.address),
            false => variables::parameters(instance.die),
        };
        variables.into_iter().map(|Variable { name, die }| self.variable(&frame, die).capture(&name, None)).collect()
    }

    fn nth_argument(&self, index: usize) -> Result<Place> {
        ensure!(!self.point.is_inlined(), "an inlined function has no calling convention; name its parameter");
        let place = abi::nth_argument(self.finder.module.arch, index);
        match self.point.frame(self.finder) {
            _ if self.point.address == self.point.entry => Ok(place),
            Some(frame) => Ok(Place::Value(frame.entry_value(place.bits(0, 64)))),
            None => bail!("it is known only at the function's entry"),
        }
    }

    fn named(&self, name: &str) -> Result<Object> {
        let module = self.finder.module;
        let symbol = || module.variable(name).map(|address| Object::new(Place::Memory(address), Type::word()));
        let (Some(frame), Some(instance)) = (self.point.frame(self.finder), &self.point.instance) else {
            let object = symbol().with_context(|| format!("{} has no debug information for it; build with -g, or use $arg1, $arg2 and so on", module.name()))?;
            return Ok(Object { at_return: self.is_return, ..object });
        };
        let visible = variables::in_scope(instance.die, self.point.address);
        if let Some(local) = visible.iter().find(|it| it.name == name) {
            return Ok(self.variable(&frame, local.die));
        }
        let global = frame.dwarf.global(instance.die, name).map(|die| {
            let exported = die.flag(DW_AT_external).then(|| module.variable(&die.linkage_name().or(die.name())?));
            let place = exported.flatten().map_or_else(|| frame.place_of(die), Place::Memory);
            Object::new(place, frame.dwarf.type_of(die))
        });
        let object = global.or_else(symbol).ok_or_else(|| {
            let names: Vec<_> = visible.iter().map(|it| it.name.as_str()).collect();
            let others = if names.is_empty() { "none".into() } else { names.join(", ") };
            anyhow!("no variable is named `{name}` here; those in scope are: {others}")
        })?;
        Ok(Object { at_return: self.is_return, ..object })
    }

    fn variable(&self, frame: &Frame<'_, 'a, 'd>, die: Die<'a, 'd>) -> Object {
        let mut object = Object::new(frame.place_of(die), frame.dwarf.type_of(die));
        let is_in_frame = die.own(DW_AT_location).is_some_and(|it| it.exprloc_value().is_some())
            && matches!(&object.place, Place::Memory(address) if matches!(address.split_offset().0, Expr::Register(_)));
        if die.origin().tag() != gimli::DW_TAG_formal_parameter {
            let line = self.point.source.as_ref().map_or(u64::MAX, |(_, line)| *line);
            object.is_unset = is_in_frame && (die.declared_line() >= line || frame.is_at_entry());
        } else if frame.is_at_entry() && prologue::is_unfilled(frame, die) {
            object.place = self.as_passed(frame, die).unwrap_or(Place::missing("the prologue has not stored it yet"));
        }
        object
    }

    /// Whether the compiler had to keep to the platform's convention.
    fn has_standard_convention(&self, function: Die) -> bool {
        let is_clone = self.finder.module.symbol_at(self.point.entry).is_some_and(|it| it.name.contains('.'));
        !is_clone && function.language() != Some(DW_LANG_Rust) && function.inherited(DW_AT_calling_convention).is_none()
    }

    fn as_passed(&self, frame: &Frame<'_, 'a, 'd>, parameter: Die<'a, 'd>) -> Option<Place> {
        let function = self.point.instance.as_ref().filter(|it| !it.is_inlined())?.die;
        (self.finder.module.arch == Arch::X86_64 && self.has_standard_convention(function)).then_some(())?;
        let all = variables::parameters(function);
        let position = all.iter().position(|it| it.die.key() == parameter.key())?;
        let types: Vec<_> = all[..=position].iter().map(|it| frame.dwarf.type_of(it.die)).collect();
        abi::last_parameter(&types, &frame.dwarf.type_of(function))
    }

    fn result(&self, warnings: &mut Vec<String>) -> Object {
        let module = self.finder.module;
        let (of, is_standard) = match (self.finder.dwarf, &self.point.instance) {
            (Some(dwarf), Some(it)) if !is_assembly(it.die) => (dwarf.type_of(it.die), self.has_standard_convention(it.die)),
            _ => (Type::word(), true),
        };
        if let Some(clone) = module.symbol_at(self.point.entry).filter(|it| it.name.contains(".isra.")) {
            warnings.push(format!("if no caller of {} uses its result, the compiler dropped it and $retval means nothing", clone.name));
        }
        let place = match of.kind {
            Kind::Opaque => Place::missing("the function returns nothing"),
            _ => abi::result(module.arch, &of, is_standard),
        };
        Object { at_return: true, ..Object::new(place, of) }
    }

    fn step(&self, object: Object, step: &Step) -> Result<Object> {
        let of = object.of.clone();
        Ok(match (step, &of.kind) {
            (Step::Load(offset), _) => {
                let place = object.place.pointee(*offset);
                object.moved(place, Type::new(MEMORY, 8, Kind::Scalar(Format::Hex)))
            }
            (Step::Index(index), Kind::Pointer { target, .. }) => {
                let target = self.finder.dwarf.context("its type is not known")?.target(*target);
                ensure!(!matches!(target.kind, Kind::Opaque), "what `{}` points to is not described", of.name);
                let place = object.place.pointee(index.wrapping_mul(target.size as i64));
                object.moved(place, target)
            }
            (Step::Index(index), Kind::Array { element, count }) => {
                // An array of one or none, at the end of a struct, often stands for a longer one.
                let length = count.filter(|count| *count > 1).unwrap_or(1 << 32);
                ensure!((0..length as i64).contains(index), "index {index} is outside `{}`", of.name);
                let place = object.place.part((*index as u64).saturating_mul(element.width()), element.width());
                object.moved(place, element.clone())
            }
            (Step::Member(_), Kind::Pointer { .. }) => self.step(self.step(object, &Step::Index(0))?, step)?,
            (Step::Member(name), Kind::Record(record)) => {
                let (offset, width, member) = find_member(record, name).ok_or_else(|| {
                    let names: Vec<_> = record.members.iter().map(|it| it.name.as_str()).collect();
                    anyhow!("`{}` has no member `{name}`; it has: {}", of.name, names.join(", "))
                })?;
                match (object.place.clone(), width == member.width() && offset.is_multiple_of(8)) {
                    (whole, true) => object.moved(whole.part(offset, width.max(8)), member),
                    (whole, false) => Object { offset, width, ..object.moved(whole, member) },
                }
            }
            (Step::Index(_), _) => bail!("`{}` is neither an array nor a pointer", of.name),
            (Step::Member(name), _) => bail!("`{}` is not a struct, so it has no member `{name}`", of.name),
        })
    }
}

fn is_assembly(function: Die) -> bool {
    function.language() == Some(gimli::DW_LANG_Mips_Assembler)
}

/// Its offset, width and type. Bases and anonymous members are searched too.
fn find_member(record: &Record, name: &str) -> Option<(u64, u64, Rc<Type>)> {
    // rustc names the fields of a tuple `__0` and so on.
    let own = record.members.iter().find(|it| it.name == name || it.name.strip_prefix("__") == Some(name) && name.parse::<u32>().is_ok());
    if let Some(member) = own {
        return Some((member.offset?, member.width, member.of.clone()));
    }
    record.members.iter().filter(|it| it.is_base || it.name.is_empty()).find_map(|outer| {
        let Kind::Record(inner) = &outer.of.kind else { return None };
        let (offset, width, of) = find_member(inner, name)?;
        Some((outer.offset? + offset, width, of))
    })
}
