//! The rules for types and template arguments.

use super::parser::{Parser, sequence};
use super::tree::{Id, Modifier, Node};

fn builtin(code: &[u8]) -> Option<(&'static str, usize)> {
    let name = match code {
        [b'a', ..] => "signed char",
        [b'b', ..] => "bool",
        [b'c', ..] => "char",
        [b'd', ..] => "double",
        [b'e', ..] => "long double",
        [b'f', ..] => "float",
        [b'g', ..] => "__float128",
        [b'h', ..] => "unsigned char",
        [b'i', ..] => "int",
        [b'j', ..] => "unsigned int",
        [b'l', ..] => "long",
        [b'm', ..] => "unsigned long",
        [b'n', ..] => "__int128",
        [b'o', ..] => "unsigned __int128",
        [b's', ..] => "short",
        [b't', ..] => "unsigned short",
        [b'v', ..] => "void",
        [b'w', ..] => "wchar_t",
        [b'x', ..] => "long long",
        [b'y', ..] => "unsigned long long",
        [b'z', ..] => "...",
        [b'D', b'a', ..] => "auto",
        [b'D', b'c', ..] => "decltype(auto)",
        [b'D', b'd', ..] => "decimal64",
        [b'D', b'e', ..] => "decimal128",
        [b'D', b'f', ..] => "decimal32",
        [b'D', b'h', ..] => "half",
        [b'D', b'i', ..] => "char32_t",
        [b'D', b'n', ..] => "decltype(nullptr)",
        [b'D', b's', ..] => "char16_t",
        [b'D', b'u', ..] => "char8_t",
        _ => return None,
    };
    Some((name, if code[0] == b'D' { 2 } else { 1 }))
}

impl Parser<'_> {
    pub fn type_(&mut self) -> Option<Id> {
        if let Some((name, length)) = builtin(self.ahead()) {
            self.take(length);
            return Some(self.tree.add(Node::Builtin(name)));
        }
        if matches!(self.ahead(), [b'D', b'F' | b'B' | b'U', ..]) {
            return self.sized_builtin();
        }
        if self.rest.starts_with('S') && !self.rest.starts_with("St") {
            let known = self.substitution(false)?;
            let instance = self.with_template_args(known)?;
            return Some(if instance == known { known } else { self.substitutable(instance) });
        }
        let compound = self.deeper(Self::compound_type)?;
        Some(self.substitutable(compound))
    }

    fn sized_builtin(&mut self) -> Option<Id> {
        if self.eat("DF16b") {
            return Some(self.tree.add(Node::Builtin("std::bfloat16_t")));
        }
        let code = self.take(2)?;
        let size = self.dimension()?;
        Some(match (code, self.take(1)?) {
            ("DF", "_") => sequence!(self, "_Float", size),
            ("DF", "x") => sequence!(self, "_Float", size, "x"),
            ("DB", "_") => sequence!(self, "_BitInt(", size, ")"),
            ("DU", "_") => sequence!(self, "unsigned _BitInt(", size, ")"),
            _ => return None,
        })
    }

    fn compound_type(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        if matches!(self.ahead(), [b'F', ..] | [b'D', b'o' | b'O' | b'w' | b'x', ..]) {
            return self.function_type(&qualifiers);
        }
        if !qualifiers.is_empty() {
            let inner = self.type_()?;
            let qualify = |inner, it| self.tree.add(Node::Modified(inner, Modifier::Qualifier(it)));
            return Some(qualifiers.into_iter().fold(inner, qualify));
        }
        match self.modifier()? {
            Some(modifier) => {
                let inner = self.type_()?;
                Some(self.tree.add(Node::Modified(inner, modifier)))
            }
            None => self.unmodified_type(),
        }
    }

    fn modifier(&mut self) -> Option<Option<Modifier>> {
        Some(Some(match self.ahead() {
            _ if self.eat("P") => Modifier::Pointer,
            _ if self.eat("R") => Modifier::Reference,
            _ if self.eat("O") => Modifier::RvalueReference,
            _ if self.eat("M") => Modifier::Member(self.type_()?),
            _ if self.eat("C") => Modifier::Extension(self.text("_Complex")),
            _ if self.eat("G") => Modifier::Extension(self.text("_Imaginary")),
            _ if self.eat("A") => Modifier::Array(self.dimension().filter(|_| self.eat("_"))?),
            _ if self.eat("Dv") => {
                self.eat("_");
                let size = self.dimension().filter(|_| self.eat("_"))?;
                Modifier::Extension(sequence!(self, "__vector(", size, ")"))
            }
            [b'U', b'0'..=b'9', ..] => {
                self.take(1);
                let name = self.source_name()?;
                Modifier::Extension(self.with_template_args(name)?)
            }
            _ => return Some(None),
        }))
    }

    fn unmodified_type(&mut self) -> Option<Id> {
        match self.ahead() {
            [b'D', b't' | b'T', ..] => self.decltype(),
            // `struct`, `union` or `enum` was written out.
            [b'T', b's' | b'u' | b'e', ..] => Some(self.take(2).and_then(|_| self.name())?.0),
            [b'T', ..] => {
                let parameter = self.template_param()?;
                if self.is_in_conversion || !self.rest.starts_with('I') {
                    return Some(parameter);
                }
                self.substitutable(parameter);
                self.with_template_args(parameter)
            }
            _ if self.eat("Dp") => {
                let pattern = self.type_()?;
                Some(self.tree.add(Node::Expansion(pattern)))
            }
            _ if self.eat("Dk") => Some(sequence!(self, self.name()?.0, " auto")),
            _ if self.eat("DK") => Some(sequence!(self, self.name()?.0, " decltype(auto)")),
            _ if self.eat("u") => {
                let name = self.source_name()?;
                self.with_template_args(name)
            }
            [b'N' | b'Z' | b'S' | b'W' | b'L' | b'U' | b'0'..=b'9', ..] => Some(self.name()?.0),
            _ => None,
        }
    }

    fn dimension(&mut self) -> Option<Id> {
        match self.digits() {
            "" if !self.rest.starts_with('_') => self.expression(),
            digits => Some(self.text(digits)),
        }
    }

    /// In the order in which they are printed.
    pub fn qualifiers(&mut self) -> Vec<&'static str> {
        let all = [("r", " restrict"), ("V", " volatile"), ("K", " const")].into_iter();
        let mut present: Vec<_> = all.filter(|(code, _)| self.eat(code)).map(|it| it.1).collect();
        present.reverse();
        present
    }

    pub fn ref_qualifier(&mut self) -> Option<Id> {
        let (_, sign) = [("R", " &"), ("O", " &&")].into_iter().find(|(code, _)| self.eat(code))?;
        Some(self.text(sign))
    }

    fn function_type(&mut self, of_object: &[&'static str]) -> Option<Id> {
        let mut qualifiers = Vec::new();
        while !self.eat("F") {
            qualifiers.push(match self.take(2)? {
                "Do" => self.text(" noexcept"),
                "DO" => sequence!(self, " noexcept(", self.list_until("E", Self::expression)?, ")"),
                "Dw" => sequence!(self, " throw(", self.list_until("E", Self::type_)?, ")"),
                "Dx" => self.text(" transaction_safe"),
                _ => return None,
            });
        }
        qualifiers.reverse();
        qualifiers.extend(of_object.iter().map(|it| self.text(it)));
        // `extern "C"`
        self.eat("Y");
        let (result, parameters) = (Some(self.type_()?), self.parameters()?);
        qualifiers.extend(self.ref_qualifier());
        self.expect("E")?;
        Some(self.tree.add(Node::Signature { result, parameters, qualifiers }))
    }

    pub fn parameters(&mut self) -> Option<Id> {
        let mut types = vec![self.type_()?];
        while !matches!(self.ahead(), [] | [b'E' | b'.' | b'Q', ..] | [b'R' | b'O', b'E', ..]) {
            types.push(self.type_()?);
        }
        if matches!(types[..], [only] if matches!(self.tree[only], Node::Builtin("void"))) {
            types.clear();
        }
        Some(self.tree.add(Node::List(types)))
    }

    pub fn decltype(&mut self) -> Option<Id> {
        self.take(2);
        let expression = self.expression().filter(|_| self.eat("E"))?;
        Some(sequence!(self, "decltype (", expression, ")"))
    }

    pub fn template_param(&mut self) -> Option<Id> {
        self.expect("T")?;
        // Only constraints name a parameter's level, and they are mostly not shown.
        if self.eat("L") {
            self.ordinal(10)?;
        }
        let position = self.ordinal(10)?;
        Some(self.tree.add(Node::Parameter(position)))
    }

    /// `name` itself if no arguments follow.
    pub fn with_template_args(&mut self, name: Id) -> Option<Id> {
        if !self.rest.starts_with('I') {
            return Some(name);
        }
        let arguments = self.template_args()?;
        Some(self.tree.add(Node::Template { name, arguments }))
    }

    pub fn template_args(&mut self) -> Option<Id> {
        self.expect("I")?;
        let outer = (self.class_name, std::mem::take(&mut self.is_in_conversion));
        let mut arguments = Vec::new();
        while !self.eat("E") {
            arguments.push(self.template_arg()?);
            self.skip_constraint()?;
        }
        (self.class_name, self.is_in_conversion) = outer;
        Some(self.tree.add(Node::List(arguments)))
    }

    pub fn template_arg(&mut self) -> Option<Id> {
        self.deeper(|it| {
            if it.is_at_declaration() {
                it.template_param_decl()?;
            }
            match it.ahead() {
                [b'L', ..] => it.expression(),
                _ if it.eat("X") => it.expression().filter(|_| it.eat("E")),
                _ if it.eat("J") || it.eat("I") => {
                    let items = it.until("E", Self::template_arg)?;
                    Some(it.tree.add(Node::Pack(items)))
                }
                _ => it.type_(),
            }
        })
    }

    pub fn is_at_declaration(&self) -> bool {
        matches!(self.ahead(), [b'T', b'y' | b'k' | b'n' | b't' | b'p', ..])
    }

    /// The parameter's kind, and how the name that is made up for it starts.
    pub fn template_param_decl(&mut self) -> Option<(Id, &'static str)> {
        self.deeper(|it| match it.take(2)? {
            "Ty" => Some((it.text("typename"), "$T")),
            "Tk" => Some((it.name()?.0, "$T")),
            "Tn" => Some((it.type_()?, "$N")),
            "Tt" => {
                let kinds = it.list_until("E", |it| {
                    it.template_param_decl()
                        .and_then(|(kind, _)| it.skip_constraint().map(|()| kind))
                })?;
                Some((sequence!(it, "template<", kinds, "> class"), "$TT"))
            }
            "Tp" => {
                let (kind, prefix) = it.template_param_decl()?;
                Some((sequence!(it, kind, "..."), prefix))
            }
            _ => None,
        })
    }

    pub fn skip_constraint(&mut self) -> Option<()> {
        if self.eat("Q") { self.expression().map(drop) } else { Some(()) }
    }
}
