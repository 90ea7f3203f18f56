//! The rules for functions and names. Methods are called as the ABI calls its rules.

use super::operators::operator;
use super::parser::{Parser, sequence};
use super::tree::{Id, Node};

/// Code, short name, full name and constructor's name of the abbreviations for `std`.
const ABBREVIATIONS: [(&str, &str, &str, &str); 6] = [
    ("a", "std::allocator", "std::allocator", "allocator"),
    ("b", "std::basic_string", "std::basic_string", "basic_string"),
    (
        "s",
        "std::string",
        "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        "basic_string",
    ),
    ("i", "std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"),
    ("o", "std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"),
    ("d", "std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"),
];

/// A name, and the qualifiers of the member function that it names.
type Qualified = (Id, Vec<Id>);

impl Parser<'_> {
    pub fn encoding(&mut self) -> Option<Id> {
        self.deeper(|it| {
            if matches!(it.ahead(), [b'G' | b'T', ..]) {
                return it.special_name();
            }
            let (name, mut qualifiers) = it.name()?;
            if matches!(it.ahead(), [] | [b'E' | b'.', ..]) {
                return Some(name);
            }
            if it.eat("Ua9enable_if") {
                let conditions = it.template_args()?;
                qualifiers.push(sequence!(it, " [enable_if:", conditions, "]"));
            }
            let result = if it.tree.has_result(name) { Some(it.type_()?) } else { None };
            let parameters = it.parameters()?;
            if it.eat("Q") {
                qualifiers.push(sequence!(it, " requires ", it.expression()?));
            }
            let signature = it.tree.add(Node::Signature { result, parameters, qualifiers });
            Some(it.tree.add(Node::Function { name, signature }))
        })
    }

    fn special_name(&mut self) -> Option<Id> {
        let (words, subject) = match self.take(2)? {
            "TV" => ("vtable for ", self.type_()?),
            "TT" => ("VTT for ", self.type_()?),
            "TI" => ("typeinfo for ", self.type_()?),
            "TS" => ("typeinfo name for ", self.type_()?),
            "TH" => ("TLS init function for ", self.name()?.0),
            "TW" => ("TLS wrapper function for ", self.name()?.0),
            "TA" => ("template parameter object for ", self.template_arg()?),
            "Th" => ("non-virtual thunk to ", self.offsets(1).and_then(|()| self.encoding())?),
            "Tv" => ("virtual thunk to ", self.offsets(2).and_then(|()| self.encoding())?),
            "Tc" => {
                for _ in 0..2 {
                    let count = if self.eat("h") { 1 } else { self.expect("v").map(|()| 2)? };
                    self.offsets(count)?;
                }
                ("covariant return thunk to ", self.encoding()?)
            }
            "TC" => {
                let derived = self.type_()?;
                self.offsets(1)?;
                ("construction vtable for ", sequence!(self, self.type_()?, "-in-", derived))
            }
            "GV" => ("guard variable for ", self.name()?.0),
            "GR" => {
                let (name, _) = self.name()?;
                let number = self.ordinal(36).unwrap_or(0);
                ("reference temporary #", sequence!(self, number, " for ", name))
            }
            "GA" => ("hidden alias for ", self.encoding()?),
            "GI" => ("initializer for module ", self.module_name()??),
            "GT" if self.eat("n") => ("non-transaction clone for ", self.encoding()?),
            "GT" if self.eat("t") => ("transaction clone for ", self.encoding()?),
            _ => return None,
        };
        Some(sequence!(self, words, subject))
    }

    fn offsets(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| {
            self.eat("n");
            self.digits();
            self.expect("_")
        })
    }

    pub fn name(&mut self) -> Option<Qualified> {
        if self.eat("N") {
            return self.nested_name();
        }
        if self.eat("Z") {
            return self.deeper(Self::local_name);
        }
        let is_known = self.rest.starts_with('S') && !self.rest.starts_with("St");
        let name = if is_known {
            self.substitution(false)?
        } else {
            let scope = self.eat("St").then(|| self.text("std"));
            self.unqualified_name(scope)?
        };
        if self.rest.starts_with('I') && !is_known {
            self.substitutable(name);
        }
        Some((self.with_template_args(name)?, Vec::new()))
    }

    fn nested_name(&mut self) -> Option<Qualified> {
        // The object is an explicit parameter.
        self.eat("H");
        let mut qualifiers: Vec<Id> =
            self.qualifiers().into_iter().map(|it| self.text(it)).collect();
        qualifiers.extend(self.ref_qualifier());
        Some((self.prefix(true)?, qualifiers))
    }

    /// Names within each other, and the `E` after them.
    pub fn prefix(&mut self, is_substitutable: bool) -> Option<Id> {
        let mut prefix = None;
        loop {
            let name = match (self.ahead(), prefix) {
                // The variable in whose initializer a lambda is.
                ([b'M', ..], Some(_)) => {
                    self.take(1);
                    continue;
                }
                ([b'S', ..], None) => {
                    prefix = Some(self.substitution(true)?);
                    continue;
                }
                ([b'D', b't' | b'T', ..], None) => self.decltype()?,
                ([b'T', ..], None) => self.template_param()?,
                ([b'I', ..], Some(name)) => self.with_template_args(name)?,
                _ => self.unqualified_name(prefix)?,
            };
            if self.eat("E") {
                return Some(name);
            }
            self.substitutions.extend(is_substitutable.then_some(name));
            prefix = Some(name);
        }
    }

    fn local_name(&mut self) -> Option<Qualified> {
        let mut function = self.encoding()?;
        self.expect("E")?;
        if self.eat("d") {
            let entity = sequence!(self, "{default arg#", self.ordinal(10)? + 1, "}");
            function = self.tree.add(Node::Local { function, entity });
        }
        let (entity, qualifiers) =
            if self.eat("s") { (self.text("string literal"), Vec::new()) } else { self.name()? };
        self.discriminator();
        Some((self.tree.add(Node::Local { function, entity }), qualifiers))
    }

    /// Tells apart entities of one name in one function, and is not shown.
    fn discriminator(&mut self) {
        match self.ahead() {
            [b'_', b'0'..=b'9', ..] => _ = self.take(2),
            [b'_', b'_', b'0'..=b'9', ..] => {
                self.take(2);
                self.digits();
                self.eat("_");
            }
            _ => {}
        }
    }

    pub fn unqualified_name(&mut self, scope: Option<Id>) -> Option<Id> {
        let module = self.module_name()?;
        let is_friend = scope.is_some() && self.eat("F");
        let mut name = match self.ahead() {
            [b'0'..=b'9', ..] => self.source_name()?,
            [b'a'..=b'z', ..] => self.operator_name()?,
            [b'C', ..] | [b'D', b'0'..=b'9', ..] => self.structor()?,
            _ if self.eat("L") => self.source_name().inspect(|_| self.discriminator())?,
            _ if self.eat("DC") => {
                sequence!(self, "[", self.list_until("E", Self::source_name)?, "]")
            }
            _ if self.eat("Ut") => sequence!(self, "{unnamed type#", self.ordinal(10)? + 1, "}"),
            _ if self.eat("Ul") => self.lambda()?,
            _ => return None,
        };
        if let Some(module) = module {
            name = sequence!(self, name, "@", module);
        }
        name = self.with_tags(name)?;
        if is_friend {
            name = sequence!(self, name, "[friend]");
        }
        Some(scope.map_or(name, |scope| self.tree.add(Node::Nested { scope, name })))
    }

    fn module_name(&mut self) -> Option<Option<Id>> {
        let mut module = None;
        while self.eat("W") {
            let separator = if self.eat("P") { ":" } else { "." };
            let part = self.source_name()?;
            let whole = module.map_or(part, |outer| sequence!(self, outer, separator, part));
            module = Some(self.substitutable(whole));
        }
        Some(module)
    }

    pub fn source_name(&mut self) -> Option<Id> {
        let length = self.digits().parse().ok().filter(|&length| length > 0)?;
        let identifier = self.take(length)?;
        let rest = identifier.strip_prefix("_GLOBAL_").map(str::as_bytes);
        let is_anonymous = matches!(rest, Some([b'.' | b'_' | b'$', b'N', ..]));
        self.class_name =
            Some(self.text(if is_anonymous { "(anonymous namespace)" } else { identifier }));
        self.class_name
    }

    fn with_tags(&mut self, mut name: Id) -> Option<Id> {
        let class_name = self.class_name;
        while self.eat("B") {
            let tag = self.source_name()?;
            name = self.tree.add(Node::Tagged { name, tag });
        }
        self.class_name = class_name;
        Some(name)
    }

    fn operator_name(&mut self) -> Option<Id> {
        // Expressions mark the name of an operator so.
        self.eat("on");
        Some(match self.take(2)? {
            "cv" => {
                let was_in_conversion = std::mem::replace(&mut self.is_in_conversion, true);
                let target = self.type_()?;
                self.is_in_conversion = was_in_conversion;
                self.tree.add(Node::Conversion(target))
            }
            "li" => sequence!(self, "operator\"\" ", self.source_name()?),
            code if code.starts_with('v') => sequence!(self, "operator ", self.source_name()?),
            code => {
                let (spelling, _) = operator(code)?;
                let is_word = spelling.starts_with(|c: char| c.is_ascii_lowercase());
                sequence!(self, if is_word { "operator " } else { "operator" }, spelling.trim_end())
            }
        })
    }

    fn structor(&mut self) -> Option<Id> {
        let is_inherited = self.eat("CI");
        let code = self.take(if is_inherited { 1 } else { 2 })?;
        code.ends_with(|c: char| c.is_ascii_digit()).then_some(())?;
        if is_inherited {
            self.type_()?;
        }
        let class = self.class_name?;
        let name = if code.starts_with('D') { sequence!(self, "~", class) } else { class };
        Some(self.tree.add(Node::Structor(name)))
    }

    fn lambda(&mut self) -> Option<Id> {
        let (mut declarations, mut declared) = (Vec::new(), Vec::new());
        while self.is_at_declaration() {
            let (kind, prefix) = self.template_param_decl()?;
            let name = sequence!(self, prefix, declared.len());
            declarations.push(sequence!(self, kind, " ", name));
            declared.push(name);
        }
        let head = (!declared.is_empty()).then(|| self.tree.add(Node::List(declarations)));
        self.skip_constraint()?;
        let parameters = self.parameters()?;
        self.skip_constraint()?;
        self.expect("E")?;
        let number = self.ordinal(10)? + 1;
        Some(self.tree.add(Node::Lambda { head, declared, parameters, number }))
    }

    pub fn substitution(&mut self, is_prefix: bool) -> Option<Id> {
        self.expect("S")?;
        if self.eat("t") {
            return Some(self.text("std"));
        }
        let Some((_, short, full, class)) = ABBREVIATIONS.into_iter().find(|it| self.eat(it.0))
        else {
            let index = self.ordinal(36)?;
            return self.substitutions.get(index).copied();
        };
        self.class_name = Some(self.text(class));
        let is_before_structor = is_prefix && self.rest.starts_with(['C', 'D']);
        let name = sequence!(self, if is_before_structor { full } else { short });
        let tagged = self.with_tags(name)?;
        self.substitutions.extend((tagged != name).then_some(tagged));
        Some(tagged)
    }
}
