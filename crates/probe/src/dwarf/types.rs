//! Reads types.

use std::rc::Rc;

use gimli::*;

use super::die::Die;
use super::{Dwarf, cached};
use crate::arch::Arch;
use crate::value::expr::low_bits;
use crate::value::types::{Format, Kind, MOST_DEPTH, Member, Record, Targets, Type, TypeId};

impl Targets for Dwarf<'_, '_> {
    fn target(&self, target: Option<TypeId>) -> Rc<Type> {
        let entry = target.map(|TypeId(index)| self.targets.borrow()[index]);
        let declared = entry.map(underlying).filter(|it| it.own(DW_AT_declaration).is_some());
        let defined = declared.and_then(|declared| {
            let key = (declared.tag(), self.qualified_name(declared));
            *self.definitions.borrow_mut().entry(key).or_insert_with(|| self.definition(declared))
        });
        self.read_type(defined.or(entry), 0)
    }
}

impl<'a, 'd> Dwarf<'a, 'd> {
    /// Of a type that is only declared here. In C, each file may have a struct of that name.
    fn definition(&self, declared: Die<'a, 'd>) -> Option<Die<'a, 'd>> {
        /// A common type is defined in thousands of units.
        const MOST_COMPARED: usize = 16;
        let (name, full_name) = (declared.name()?, self.qualified_name(declared));
        let is_it = |it: &Die<'a, 'd>| {
            it.own(DW_AT_byte_size).is_some()
                && it.name().as_ref() == Some(&name)
                && self.qualified_name(*it) == full_name
        };
        let layout = |die| {
            let of = self.read_type(Some(die), 0);
            let Kind::Record(record) = &of.kind else { return (of.size, Vec::new()) };
            (of.size, record.members.iter().map(|it| (it.name.clone(), it.offset)).collect())
        };
        let roots = self.roots_naming(Some(&name)).into_iter();
        let mut found = roots
            .filter_map(|root| root.globals(declared.tag()).into_iter().find(is_it))
            .take(MOST_COMPARED);
        found.next().filter(|&first| found.all(|other| layout(other) == layout(first)))
    }

    /// The type of a variable, or of a function's result.
    pub fn type_of(&self, owner: Die<'a, 'd>) -> Rc<Type> {
        self.read_type(owner.type_entry(), 0)
    }

    fn read_type(&self, entry: Option<Die<'a, 'd>>, depth: usize) -> Rc<Type> {
        let Some(entry) = entry.filter(|_| depth < MOST_DEPTH) else {
            return Type::new("void", 0, Kind::Opaque);
        };
        cached(&self.types, entry.key(), || {
            // A damaged type may hold itself, and finds this.
            let name = spell(Some(entry), 0);
            self.types.borrow_mut().insert(entry.key(), Type::new(&name, 0, Kind::Opaque));
            let die = underlying(entry);
            let size = die.number(DW_AT_byte_size);
            let (size, kind) = match die.tag() {
                _ if die.own(DW_AT_declaration).is_some() && size.is_none() => (0, Kind::Opaque),
                DW_TAG_base_type => (size.unwrap_or(0), self.base_kind(die, size.unwrap_or(0))),
                DW_TAG_pointer_type | DW_TAG_reference_type | DW_TAG_rvalue_reference_type => {
                    (8, self.pointer(die))
                }
                DW_TAG_unspecified_type => (8, Kind::Scalar(Format::Hex)),
                DW_TAG_ptr_to_member_type => {
                    let is_method =
                        die.type_entry().is_some_and(|it| it.tag() == DW_TAG_subroutine_type);
                    (if is_method { 16 } else { 8 }, Kind::Scalar(Format::Hex))
                }
                DW_TAG_enumeration_type => {
                    (size.unwrap_or(4), self.enumeration(die, size.unwrap_or(4), depth))
                }
                DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => {
                    (size.unwrap_or(0), Kind::Record(self.record(die, depth).into()))
                }
                DW_TAG_array_type => self.array(die, depth),
                _ => (0, Kind::Opaque),
            };
            Type::new(&name, size, kind)
        })
    }

    fn base_kind(&self, die: Die, size: u64) -> Kind {
        let name = die.name().unwrap_or_default();
        let float = |size| {
            let is_x87 = size == 16 && self.module.arch == Arch::X86_64 && !name.contains("128");
            Kind::Scalar(if is_x87 { Format::Extended } else { Format::Float })
        };
        Kind::Scalar(match encoding(die) {
            Some(DW_ATE_float) => return float(size),
            Some(DW_ATE_complex_float) => {
                let of = Type::new("float", size / 2, float(size / 2));
                let part = |name: &str, index: u64| Member {
                    name: name.into(),
                    is_base: false,
                    offset: Some(index * of.width()),
                    width: of.width(),
                    of: of.clone(),
                };
                let members = vec![part("real", 0), part("imag", 1)];
                return Kind::Record(Record { members, ..Record::default() }.into());
            }
            Some(DW_ATE_boolean) => Format::Bool,
            Some(sign) if name == "char" && size == 1 => {
                Format::Char { is_signed: sign == DW_ATE_signed_char }
            }
            Some(DW_ATE_signed | DW_ATE_signed_char) => Format::Signed,
            Some(DW_ATE_unsigned | DW_ATE_unsigned_char | DW_ATE_UTF) if size == 0 => {
                return Kind::Record(Rc::default());
            }
            Some(DW_ATE_unsigned | DW_ATE_unsigned_char | DW_ATE_UTF) => Format::Unsigned,
            _ => Format::Hex,
        })
    }

    fn pointer(&self, die: Die<'a, 'd>) -> Kind {
        let is_char = |it: Die| {
            it.number(DW_AT_byte_size) == Some(1) && it.name().is_some_and(|name| name == "char")
        };
        let is_string = die.tag() == DW_TAG_pointer_type
            && die.type_entry().map(underlying).is_some_and(is_char);
        let mut targets = self.targets.borrow_mut();
        let target = die.type_entry().map(|target| {
            targets.push(target);
            TypeId(targets.len() - 1)
        });
        Kind::Pointer { target, is_string }
    }

    fn enumeration(&self, die: Die<'a, 'd>, size: u64, depth: usize) -> Kind {
        let enumerators =
            die.children().into_iter().filter(|child| child.tag() == DW_TAG_enumerator);
        let names: Vec<_> = enumerators
            .filter_map(|it| Some((it.number(DW_AT_const_value)?, it.name()?)))
            .collect();
        let is_signed = match &self.read_type(die.type_entry(), depth + 1).kind {
            Kind::Scalar(format) => format.is_signed(),
            _ => names.iter().any(|(value, _)| (*value as i64) < 0),
        };
        let unused = 64 - size.clamp(1, 8) * 8;
        let extend = |value: u64| match is_signed {
            true => ((value << unused) as i64 >> unused) as u64,
            false => low_bits(value, 64 - unused),
        };
        let names = names.into_iter().map(|(value, name)| (extend(value), name)).collect();
        Kind::Scalar(Format::Enum { is_signed, names })
    }

    fn array(&self, die: Die<'a, 'd>, depth: usize) -> (u64, Kind) {
        let mut counts = counts(die);
        if die.own(DW_AT_ordering) == Some(AttributeValue::Ordering(DW_ORD_col_major)) {
            counts.reverse();
        }
        let element = self.read_type(die.type_entry(), depth + 1);
        let array = counts.into_iter().rfold(element, |element, count| {
            let name =
                format!("{}[{}]", element.name, count.map(|it| it.to_string()).unwrap_or_default());
            Type::new(
                &name,
                element.size.saturating_mul(count.unwrap_or(0)),
                Kind::Array { element, count, is_vector: die.flag(DW_AT_GNU_vector) },
            )
        });
        (array.size, array.kind.clone())
    }

    fn record(&self, die: Die<'a, 'd>, depth: usize) -> Record {
        let mut record = Record::default();
        let children = die.children();
        for &child in &children {
            match child.tag() {
                DW_TAG_member if child.own(DW_AT_declaration).is_some() => {}
                DW_TAG_member | DW_TAG_inheritance => {
                    record.members.push(self.member(child, depth))
                }
                DW_TAG_variant_part => {
                    record.tag = child.link(DW_AT_discr).map(|tag| self.member(tag, depth));
                    let width = record.tag.as_ref().map_or(64, |tag| tag.width);
                    for variant in
                        child.children().into_iter().filter(|it| it.tag() == DW_TAG_variant)
                    {
                        let tag = variant.number(DW_AT_discr_value).map(|tag| low_bits(tag, width));
                        record.variants.extend(
                            variant.children().first().map(|it| (tag, self.member(*it, depth))),
                        );
                    }
                }
                _ => {}
            }
        }
        record.is_passed_by_address = match die.own(DW_AT_calling_convention) {
            Some(convention) => {
                convention == AttributeValue::CallingConvention(DW_CC_pass_by_reference)
            }
            None => {
                let mut members = record.members.iter();
                members.any(|it| it.name.starts_with("_vptr") || it.of.is_passed_by_address())
                    || children.iter().any(|child| copies_or_destroys(*child, die))
            }
        };
        record
    }

    fn member(&self, die: Die<'a, 'd>, depth: usize) -> Member {
        let of = self.read_type(die.type_entry(), depth + 1);
        let width = die.number(DW_AT_bit_size).unwrap_or(of.width());
        let bytes = match die.own(DW_AT_data_member_location) {
            None => Some(0),
            Some(AttributeValue::Exprloc(Expression(mut code))) => {
                match Operation::parse(&mut code, die.unit.encoding()) {
                    Ok(Operation::PlusConstant { value }) if code.is_empty() => Some(value),
                    _ => None,
                }
            }
            Some(other) => other.udata_value(),
        };
        // Before DWARF 4, a bit field is counted from the top of its container.
        let from_top = die.number(DW_AT_bit_offset).map(|above| {
            let container = die.number(DW_AT_byte_size).unwrap_or(of.size).wrapping_mul(8);
            container.wrapping_sub(above).wrapping_sub(width)
        });
        let bits = die.number(DW_AT_data_bit_offset).or(from_top).unwrap_or(0);
        let is_base = die.tag() == DW_TAG_inheritance;
        let name = if is_base { of.name.clone() } else { die.name().unwrap_or_default() };
        let offset = bytes
            .map(|bytes| bytes.wrapping_mul(8).wrapping_add(bits))
            .filter(|offset| *offset < 1 << 48);
        Member { name, is_base, offset, width, of }
    }
}

/// Whether `method` is a destructor or a copying or moving constructor that the user wrote.
fn copies_or_destroys(method: Die, class: Die) -> bool {
    let is_written = || {
        !method.flag(DW_AT_artificial)
            && !method.flag(DW_AT_deleted)
            && method.number(DW_AT_defaulted) != Some(1)
    };
    let copies = |name: &str| {
        let reference = method.children().get(1).and_then(|it| it.type_entry()).map(underlying);
        let source =
            reference.filter(|it| it.tag() != DW_TAG_pointer_type).and_then(Die::type_entry);
        class.name().is_some_and(|class| class.split('<').next() == Some(name))
            && source.is_some_and(|source| underlying(source).key() == class.key())
    };
    method.tag() == DW_TAG_subprogram
        && method.name().is_some_and(|name| name.starts_with('~') || copies(&name))
        && is_written()
}

pub fn encoding(die: Die) -> Option<DwAte> {
    match die.own(DW_AT_encoding)? {
        AttributeValue::Encoding(encoding) => Some(encoding),
        _ => None,
    }
}

/// Looks through typedefs and qualifiers.
fn underlying<'a, 'd>(die: Die<'a, 'd>) -> Die<'a, 'd> {
    let next = |die: &Die<'a, 'd>| match die.tag() {
        DW_TAG_typedef | DW_TAG_const_type | DW_TAG_volatile_type | DW_TAG_restrict_type
        | DW_TAG_atomic_type => die.type_entry(),
        _ => die.link(DW_AT_signature),
    };
    std::iter::successors(Some(die), next).take(MOST_DEPTH).last().unwrap_or(die)
}

fn counts(array: Die) -> Vec<Option<u64>> {
    let is_fortran = matches!(
        array.language(),
        Some(
            DW_LANG_Fortran77
                | DW_LANG_Fortran90
                | DW_LANG_Fortran95
                | DW_LANG_Fortran03
                | DW_LANG_Fortran08
        )
    );
    let count = |range: Die| {
        let first = range.number(DW_AT_lower_bound).unwrap_or(is_fortran.into());
        range
            .number(DW_AT_count)
            .or_else(|| Some(range.number(DW_AT_upper_bound)?.wrapping_sub(first).wrapping_add(1)))
    };
    array
        .children()
        .into_iter()
        .filter(|child| child.tag() == DW_TAG_subrange_type)
        .take(MOST_DEPTH)
        .map(count)
        .collect()
}

fn spell(die: Option<Die>, depth: usize) -> String {
    let Some(die) = die.filter(|_| depth < MOST_DEPTH) else { return "void".into() };
    let die = die.link(DW_AT_signature).unwrap_or(die);
    let inner = || spell(die.type_entry(), depth + 1);
    let pointer = |sign| Type::spell_pointer(&inner(), sign);
    let qualified = |word| Type::spell_qualified(&inner(), word);
    let is_c =
        matches!(die.language(), None | Some(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11));
    match (die.tag(), die.name()) {
        (DW_TAG_structure_type, Some(name)) if is_c => format!("struct {name}"),
        (DW_TAG_union_type, Some(name)) if is_c => format!("union {name}"),
        (DW_TAG_enumeration_type, Some(name)) if is_c => format!("enum {name}"),
        (_, Some(name)) => name,
        (DW_TAG_pointer_type, _) => pointer("*"),
        (DW_TAG_reference_type, _) => pointer("&"),
        (DW_TAG_rvalue_reference_type, _) => pointer("&&"),
        (DW_TAG_const_type, _) => qualified("const"),
        (DW_TAG_volatile_type, _) => qualified("volatile"),
        (DW_TAG_restrict_type | DW_TAG_atomic_type, _) => inner(),
        (DW_TAG_array_type, _) => counts(die).into_iter().fold(inner(), |name, count| {
            format!("{name}[{}]", count.map(|count| count.to_string()).unwrap_or_default())
        }),
        (DW_TAG_subroutine_type, _) => format!("{} (...)", inner()),
        (DW_TAG_union_type, _) => "union {...}".into(),
        (DW_TAG_enumeration_type, _) => "enum {...}".into(),
        (DW_TAG_ptr_to_member_type, _) => pointer("::*"),
        _ => "struct {...}".into(),
    }
}
