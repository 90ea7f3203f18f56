//! SDT markers: places that a program offers for probing, each with its arguments, in ELF notes.

use std::rc::Rc;

use arcprof_profile::names::Pattern;
use gimli::ValueType;

use crate::arch::{Arch, x86};
use crate::module::Module;
use crate::value::expr::{Expr, SHARED_NAME};
use crate::value::storage::Storage;
use crate::value::types::{Format, Kind, Type};

pub struct Marker {
    /// `PROVIDER:NAME`
    pub name: String,
    pub address: u64,
    pub semaphore: Option<u64>,
    /// Each is `SIZE@OPERAND`, in the assembler's syntax.
    arguments: Vec<String>,
}

pub fn all(module: &Module) -> Vec<Marker> {
    const MARKER: u32 = 3;
    let Some((_, notes)) = module.binary.section(".note.stapsdt") else { return Vec::new() };
    let base = module.binary.section(".stapsdt.base").map(|(address, _)| address);
    let mut rest = &notes[..];
    let notes = std::iter::from_fn(|| {
        let (header, body) = rest.split_first_chunk::<12>()?;
        let [name, size, kind] =
            std::array::from_fn(|index| u32::from_le_bytes(header.as_chunks().0[index]));
        let body = body.get((name as usize).next_multiple_of(4)..)?;
        rest = body.get((size as usize).next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body.get(..size as usize)?))
    });
    let markers =
        notes.filter(|&(kind, _)| kind == MARKER).filter_map(|(_, note)| parse(note, base));
    markers.filter(|marker| module.is_code(marker.address)).collect()
}

/// As a specification has them.
pub fn names(module: &Module) -> impl Iterator<Item = String> {
    all(module).into_iter().map(|marker| format!("%{}", marker.name))
}

pub fn named(module: &Module, name: &str) -> Vec<Marker> {
    let (provider, name) = name.split_once(':').unwrap_or(("*", name));
    let patterns = [provider, name].map(Pattern::new);
    let fits = |marker: &Marker| {
        marker.name.split(':').zip(&patterns).all(|(part, it)| it.fit(part, "").is_some())
    };
    all(module).into_iter().filter(fits).collect()
}

/// `base` is where a section now lies whose first address the note holds, since prelinking moves it.
fn parse(note: &[u8], base: Option<u64>) -> Option<Marker> {
    let (words, texts) = note.split_first_chunk::<24>()?;
    let [address, first_base, semaphore] =
        std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index]));
    let shift = base.map_or(0, |base| base.wrapping_sub(first_base));
    let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let (provider, name, arguments) =
        (texts.next()?, texts.next()?, texts.next().unwrap_or_default());
    Some(Marker {
        name: format!("{provider}:{name}"),
        address: address.wrapping_add(shift),
        semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(shift)),
        arguments: arguments.replace(", ", ",").split_whitespace().map(Into::into).collect(),
    })
}

impl Marker {
    pub fn argument(&self, module: &Module, index: usize) -> Option<(Storage, Rc<Type>)> {
        let text = self.arguments.get(index)?;
        let (size, operand) = text.split_once('@').unwrap_or(("8", text));
        let bytes = size
            .trim_matches(['-', 'f'])
            .parse()
            .ok()
            .filter(|it| (1..=16).contains(it))
            .unwrap_or(8);
        let (letter, format) = match size {
            _ if size.ends_with('f') => ('f', Format::Float),
            _ if size.starts_with('-') => ('s', Format::Signed),
            _ => ('u', Format::Unsigned),
        };
        let place = storage_of(module, operand)
            .unwrap_or(Storage::missing("its place is written in a form that is not known"));
        Some((place, Type::new(&format!("{letter}{}", bytes * 8), bytes, Kind::Scalar(format))))
    }
}

fn storage_of(module: &Module, operand: &str) -> Option<Storage> {
    let (arch, constant) =
        (module.arch, |text| Some(Storage::Value(Expr::Constant(number(text)?))));
    if let Some(inner) = operand.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        let (base, offset) = inner.split_once(',').unwrap_or((inner, "0"));
        return Some(Storage::Memory(
            Expr::Register(arch.register_number(base)?).plus(number(offset)?),
        ));
    }
    if arch != Arch::X86_64 {
        return arch.register_number(operand).map(Storage::Register).or_else(|| constant(operand));
    }
    match operand.split_at_checked(1)? {
        ("$", value) => return constant(value),
        ("%", name) if !name.contains(':') => return x86_register(name),
        _ => {}
    }
    // DISPLACEMENT(BASE,INDEX,SCALE), where the first is a sum of numbers and symbols.
    let (displacement, registers) = operand.split_once('(').unwrap_or((operand, ""));
    let mut address = Expr::Constant(0);
    let add = |sum, term| Expr::apply(gimli::DW_OP_plus, ValueType::Generic, term, sum);
    for term in displacement.replace('-', "+-").split('+').filter(|term| !term.is_empty()) {
        let symbol = || match &module.variables_named(term)[..] {
            [] => None,
            [only] => Some(Expr::Address(only.address)),
            _ => Some(Expr::missing(SHARED_NAME)),
        };
        address = match number(term) {
            Some(offset) => address.plus(offset),
            None => add(address, symbol()?),
        };
    }
    let mut parts = registers.trim_end_matches(')').split(',');
    let register = |part: &str| Some(x86_register(part.strip_prefix('%')?)?.bits(0, 64));
    if let Some(base) = parts.next().filter(|base| !["", "%rip"].contains(base)) {
        address = add(address, register(base)?);
    }
    if let Some(index) = parts.next() {
        let scale = Expr::Constant(parts.next().map_or(Some(1), number)?);
        address = add(
            address,
            Expr::apply(gimli::DW_OP_mul, ValueType::Generic, register(index)?, scale),
        );
    }
    Some(Storage::Memory(address))
}

fn number(text: &str) -> Option<u64> {
    let whole = match text.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    whole.ok().map(|whole| whole as u64)
}

/// By the name of any of its parts.
fn x86_register(name: &str) -> Option<Storage> {
    if let Some(number) = name.strip_prefix("xmm") {
        return Some(Storage::Register(
            x86::XMM0 + number.parse::<u16>().ok().filter(|&it| it < 16)?,
        ));
    }
    let whole = match name.as_bytes() {
        &[letter @ b'a'..=b'd', b'l' | b'h'] => format!("{}x", char::from(letter)),
        [b'r', b'0'..=b'9', ..] => name.trim_end_matches(['d', 'w', 'b']).into(),
        _ => name.trim_end_matches('l').into(),
    };
    let register = Storage::Register(Arch::X86_64.register_number(&whole)?);
    Some(if name.ends_with('h') { register.part(8, 8) } else { register })
}
