//! What an argument of a specification means at one point.

use anyhow::{Context, Result, anyhow, bail, ensure};
use arcprof_symbols::table::Binding;
use gimli::{DW_AT_calling_convention, DW_AT_external, DW_AT_location, DW_LANG_Rust};

use super::object::Object;
use super::points::{Finder, Point};
use super::{Capture, prologue};
use crate::arch::Arch;
use crate::dwarf::die::Die;
use crate::dwarf::frame::Frame;
use crate::dwarf::variables::{self, Variable};
use crate::result_use::{self, Use};
use crate::spec::{Argument, Root};
use crate::value::abi;
use crate::value::expr::{Expr, SHARED_NAME};
use crate::value::storage::Storage;
use crate::value::types::{Format, Kind, Type};

pub struct Scope<'s, 'a, 'd> {
    pub finder: Finder<'s, 'a, 'd>,
    pub point: &'s Point<'a, 'd>,
    pub is_return: bool,
}

impl<'a, 'd> Scope<'_, 'a, 'd> {
    pub fn captures(
        &self,
        argument: &Argument,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Capture>> {
        let arch = self.finder.module.arch;
        let raw = |place| Object::new(place, Type::word()).read_at_return(self.is_return);
        let marker = self.point.marker.as_deref();
        let of_marker = |index: usize| {
            let (place, of) = marker?.argument(self.finder.module, index)?;
            Some(Object::new(place, of))
        };
        let root = match &argument.root {
            Root::Parameters if marker.is_some() => {
                let named =
                    |index| Some(of_marker(index)?.capture(&format!("arg{}", index + 1), None));
                return Ok((0..).map_while(named).collect());
            }
            Root::Nth(index) if marker.is_some() => {
                of_marker(*index).context("the marker has no such argument")?
            }
            Root::Parameters | Root::Variables if self.is_only_declared() => {
                let parameters =
                    self.finder.declared_parameters(self.point).unwrap_or_else(|cause| {
                        let (name, remedy) = (&argument.name, self.finder.module.debug_remedy());
                        warnings.push(format!(
                            "`{name}` is empty: {cause}; {remedy}, or use $arg1, $arg2 and so on"
                        ));
                        Vec::new()
                    });
                return Ok(parameters
                    .into_iter()
                    .map(|(name, it)| it.capture(&name, None))
                    .collect());
            }
            Root::Parameters | Root::Variables => {
                if self.point.instance.is_none() {
                    let module = self.finder.module.name();
                    let what = if self.finder.dwarf.is_some() {
                        format!("{} in {module}", self.point.function)
                    } else {
                        module
                    };
                    warnings.push(format!(
                        "{what} has no debug information, so `{}` is empty; {}, or use $arg1, $arg2 and so on",
                        argument.name,
                        self.finder.module.debug_remedy()
                    ));
                }
                return Ok(self.all(argument.root == Root::Variables));
            }
            Root::ReturnValue => self.result(warnings),
            Root::Variable(name) if self.is_only_declared() => self.declared(name)?,
            Root::Variable(name) => {
                let number = name
                    .strip_prefix("arg")
                    .and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
                number.and_then(of_marker).map_or_else(|| self.named(name), Ok)?
            }
            Root::Register(name) => raw(Storage::Register(
                arch.register_number(name)
                    .with_context(|| format!("there is no register %{name}"))?,
            )),
            Root::Stack => raw(Storage::Register(arch.stack_pointer())),
            Root::Nth(index) => Object::new(self.nth_argument(*index)?, Type::word()),
        };
        let object = argument
            .steps
            .iter()
            .try_fold(root, |object, step| object.step(self.point.types(self.finder), step))?;
        Ok(vec![object.capture(&argument.name, argument.cast)])
    }

    /// Whether only BTF can tell of its variables.
    fn is_only_declared(&self) -> bool {
        self.point.instance.is_none() && self.finder.btf.is_some()
    }

    fn declared(&self, name: &str) -> Result<Object> {
        let remedy = self.finder.module.debug_remedy();
        // Without the parameters' names, one of them could be taken for a global.
        let parameters = self.finder.declared_parameters(self.point);
        let mut parameters = parameters
            .map_err(|cause| anyhow!("{cause}; {remedy}, or use $arg1, $arg2 and so on"))?;
        if let Some(index) = parameters.iter().position(|(own, _)| own == name) {
            return Ok(parameters.swap_remove(index).1);
        }
        self.by_symbol(name).with_context(|| {
            let names = Vec::from_iter(parameters.iter().map(|(name, _)| name.as_str()));
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            format!(
                "no parameter is named `{name}`; it has: {names}. For other variables, {remedy}"
            )
        })
    }

    fn by_symbol(&self, name: &str) -> Option<Object> {
        let (address, size) = self.finder.module.variable(name)?;
        Some(Object::new(Storage::Memory(address), Type::raw(size)).read_at_return(self.is_return))
    }

    /// The parameters, and the locals too if `with_locals`.
    pub fn all(&self, with_locals: bool) -> Vec<Capture> {
        let (Some(frame), Some(instance)) = (self.point.frame(self.finder), &self.point.instance)
        else {
            return Vec::new();
        };
        let variables = match with_locals {
            true => variables::in_scope(instance.die, self.point.address),
            false => variables::parameters(instance.die),
        };
        variables
            .into_iter()
            .map(|Variable { name, die }| self.variable(&frame, die).capture(&name, None))
            .collect()
    }

    fn nth_argument(&self, index: usize) -> Result<Storage> {
        ensure!(
            !self.point.is_inlined(),
            "an inlined function has no calling convention; name its parameter"
        );
        let place = abi::nth_argument(self.finder.module.arch, index);
        match self.point.frame(self.finder) {
            _ if self.point.address == self.point.entry => Ok(place),
            Some(frame) => Ok(Storage::Value(frame.entry_value(place.bits(0, 64)))),
            None => bail!("it is known only at the function's entry"),
        }
    }

    fn named(&self, name: &str) -> Result<Object> {
        let module = self.finder.module;
        let (Some(frame), Some(instance)) = (self.point.frame(self.finder), &self.point.instance)
        else {
            return self.by_symbol(name).with_context(|| {
                format!(
                    "{} has no debug information for it; {}, or use $arg1, $arg2 and so on",
                    module.name(),
                    module.debug_remedy()
                )
            });
        };
        let visible = variables::in_scope(instance.die, self.point.address);
        if let Some(local) = visible.iter().find(|it| it.name == name) {
            return Ok(self.variable(&frame, local.die));
        }
        let globals = frame.dwarf.globals_named(instance.die, name);
        let places = globals.iter().map(|&die| frame.storage_of(die));
        let mut places = places.filter(|it| it.absence().is_none());
        ensure!(
            places.next().is_none_or(|first| places.all(|other| other == first)),
            "{SHARED_NAME}; add its namespace, or probe a function of the file that defines it"
        );
        let global = globals.first().map(|&die| self.global(&frame, die));
        global.or_else(|| self.by_symbol(name)).ok_or_else(|| {
            let names: Vec<_> = visible.iter().map(|it| it.name.as_str()).collect();
            let others = if names.is_empty() { "none".into() } else { names.join(", ") };
            anyhow!("no variable is named `{name}` here; those in scope are: {others}")
        })
    }

    fn global(&self, frame: &Frame<'_, 'a, 'd>, die: Die<'a, 'd>) -> Object {
        let (module, name) = (self.finder.module, die.linkage_name().or(die.name()));
        let exported = name.as_ref().filter(|_| die.flag(DW_AT_external));
        let exported = exported.and_then(|name| Some(module.variable(name)?.0));
        // On aarch64, GCC gives a thread-local variable no location.
        let thread_local = || {
            die.inherited(DW_AT_location).is_none().then_some(())?;
            module.thread_local_named(name.as_ref()?)
        };
        let address = exported.filter(|it| *it != Expr::missing(SHARED_NAME)).or_else(thread_local);
        let place = address.map_or_else(|| frame.storage_of(die), Storage::Memory);
        Object::new(place, frame.dwarf.type_of(die)).read_at_return(self.is_return)
    }

    fn variable(&self, frame: &Frame<'_, 'a, 'd>, die: Die<'a, 'd>) -> Object {
        let mut object = Object::new(frame.storage_of(die), frame.dwarf.type_of(die));
        let is_in_frame = die.own(DW_AT_location).is_some_and(|it| it.exprloc_value().is_some())
            && matches!(&object.place, Storage::Memory(address) if matches!(address.split_offset().0, Expr::Register(_)));
        if die.origin().tag() != gimli::DW_TAG_formal_parameter {
            let line = self.point.source.as_ref().map_or(u64::MAX, |(_, line)| *line);
            object.is_unset = is_in_frame && (die.declared_line() >= line || frame.is_at_entry());
        } else if frame.is_at_entry() && prologue::is_unfilled(frame, die) {
            let spilled = || match &object.place {
                Storage::Memory(slot) if !frame.has_canonical_base() => {
                    let size = frame.dwarf.type_of(die).size;
                    super::spills::source_of(self.finder.module, self.point.entry, slot, size)
                }
                _ => None,
            };
            object.place = self
                .as_passed(frame, die)
                .or_else(spilled)
                .unwrap_or(Storage::missing("the prologue has not stored it yet"));
        }
        object
    }

    /// Whether the compiler had to keep to the platform's convention.
    fn has_standard_convention(&self, function: Die) -> bool {
        let is_clone =
            self.finder.module.symbol_at(self.point.entry).is_some_and(|it| it.name.contains('.'));
        !is_clone
            && function.language() != Some(DW_LANG_Rust)
            && function.inherited(DW_AT_calling_convention).is_none()
    }

    fn as_passed(&self, frame: &Frame<'_, 'a, 'd>, parameter: Die<'a, 'd>) -> Option<Storage> {
        let function = self.point.instance.as_ref().filter(|it| !it.is_inlined())?.die;
        self.has_standard_convention(function).then_some(())?;
        let all = variables::parameters(function);
        let position = all.iter().position(|it| it.die.key() == parameter.key())?;
        let types: Vec<_> = all[..=position].iter().map(|it| frame.dwarf.type_of(it.die)).collect();
        abi::last_parameter(self.finder.module.arch, &types, &frame.dwarf.type_of(function))
    }

    fn result(&self, warnings: &mut Vec<String>) -> Object {
        let module = self.finder.module;
        let (of, is_standard) = match (self.finder.dwarf, &self.point.instance) {
            (Some(dwarf), Some(it)) if it.die.language() == Some(gimli::DW_LANG_Go) => {
                let is_result = |it: &Die| it.flag(gimli::DW_AT_variable_parameter);
                let results: Vec<_> = variables::parameters(it.die)
                    .iter()
                    .map(|it| it.die)
                    .filter(is_result)
                    .collect();
                let producer = it.die.unit_root().text(gimli::DW_AT_producer).unwrap_or_default();
                let reason = match results[..] {
                    [] => "the function returns nothing",
                    _ if !producer.contains("regabi") => {
                        "this version of Go returns it on the stack"
                    }
                    [only] => {
                        let of = dwarf.type_of(only);
                        return Object::new(abi::result(module.arch, &of, false), of)
                            .read_at_return(true);
                    }
                    _ if module.arch == Arch::Aarch64 => {
                        "Go returns several values, in registers; ask for %x0, %x1 and %x2"
                    }
                    _ => "Go returns several values, in registers; ask for %ax, %bx and %cx",
                };
                return Object::new(Storage::missing(reason), Type::word()).read_at_return(true);
            }
            (Some(dwarf), Some(it)) if !is_assembly(it.die) => {
                (dwarf.type_of(it.die), self.has_standard_convention(it.die))
            }
            _ => (self.finder.declared_result(self.point).unwrap_or_else(Type::word), true),
        };
        let place = match (&of.kind, self.use_of_result(&of)) {
            (Kind::Opaque, _) => Storage::missing("the function returns nothing"),
            (_, Use::Ignored) => {
                Storage::missing("no caller uses it, so the compiler need not compute it")
            }
            (_, Use::Unknown) => {
                let name = &self.point.function;
                warnings.push(format!("if no caller of {name} uses its result, the compiler may have dropped it and $retval means nothing"));
                abi::result(module.arch, &of, is_standard)
            }
            (_, Use::Read) => abi::result(module.arch, &of, is_standard),
        };
        Object::new(place, of).read_at_return(true)
    }

    /// GCC drops a result only in a clone; LLVM does so in any optimised function that is not exported.
    fn use_of_result(&self, of: &Type) -> Use {
        let (module, entry) = (self.finder.module, self.point.entry);
        let is_droppable = module.symbol_at(entry).is_some_and(|symbol| {
            let is_llvm = self
                .point
                .instance
                .as_ref()
                .is_some_and(|it| prologue::may_be_optimised_by_llvm(it.die));
            symbol.name.contains(".isra.")
                || (is_llvm && symbol.binding == Binding::Local && self.point.address == entry)
        });
        match &of.kind {
            _ if !is_droppable || module.arch == Arch::Ppc64le => Use::Read,
            _ if module.kernel.as_ref().is_some_and(|part| part.is_listed()) => Use::Unknown,
            Kind::Scalar(Format::Float) => result_use::of(module, entry, true),
            Kind::Scalar(Format::Extended) => Use::Unknown,
            Kind::Scalar(_) | Kind::Pointer { .. } => result_use::of(module, entry, false),
            _ if of.size > 16 => Use::Read,
            _ => result_use::of(module, entry, false).max(Use::Unknown),
        }
    }
}

fn is_assembly(function: Die) -> bool {
    function.language() == Some(gimli::DW_LANG_Mips_Assembler)
}
