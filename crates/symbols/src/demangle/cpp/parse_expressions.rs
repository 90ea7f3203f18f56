//! The rules for expressions, which templates have in their arguments and in `decltype`.

use super::operators::operator;
use super::parser::{Parser, sequence};
use super::tree::{Id, Node};

impl Parser<'_> {
    pub fn expression(&mut self) -> Option<Id> {
        self.deeper(|it| match it.ahead() {
            [b'T', ..] => it.template_param(),
            [b'0'..=b'9', ..] | [b'o' | b'd', b'n', ..] => it.unresolved_name(None),
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => it.function_param(),
            [b'f', ..] => it.fold(),
            _ if it.eat("L") => it.literal().filter(|_| it.eat("E")),
            _ if it.eat("u") => {
                let name = it.source_name()?;
                Some(sequence!(it, name, "(", it.list_until("E", Self::template_arg)?, ")"))
            }
            _ => it.take(2).and_then(|code| it.operation(code)),
        })
    }

    fn operand(&mut self) -> Option<Id> {
        let expression = self.expression()?;
        Some(self.as_operand(expression))
    }

    fn as_operand(&mut self, id: Id) -> Id {
        if self.tree.is_atom(id) { id } else { sequence!(self, "(", id, ")") }
    }

    fn atom(&mut self, id: Id) -> Id {
        self.tree.add(Node::Atom(id))
    }

    fn expressions(&mut self) -> Option<Id> {
        self.list_until("E", Self::expression)
    }

    fn operation(&mut self, code: &str) -> Option<Id> {
        Some(match code {
            "sr" => self.scoped_name()?,
            "gs" => sequence!(self, "::", self.expression()?),
            "sp" | "sZ" => {
                let pattern = self.expression()?;
                let node = if code == "sp" { Node::Expansion } else { Node::PackSize };
                self.tree.add(node(pattern))
            }
            "sP" => sequence!(self, "sizeof...(", self.list_until("E", Self::template_arg)?, ")"),
            "st" => sequence!(self, "sizeof (", self.type_()?, ")"),
            "at" => sequence!(self, "alignof (", self.type_()?, ")"),
            "ti" => sequence!(self, "typeid (", self.type_()?, ")"),
            "te" => sequence!(self, "typeid (", self.expression()?, ")"),
            "nx" => sequence!(self, "noexcept(", self.expression()?, ")"),
            "tr" => sequence!(self, "throw"),
            "cv" | "dc" | "sc" | "cc" | "rc" => self.cast(code)?,
            "il" | "tl" | "di" | "dx" | "dX" => self.initializer(code)?,
            "nw" | "na" => self.new_expression()?,
            "rq" | "rQ" => self.requires_expression(code)?,
            "so" => self.subobject()?,
            _ => self.operator_expression(code)?,
        })
    }

    fn operator_expression(&mut self, code: &str) -> Option<Id> {
        let (sign, operands) = operator(code)?;
        Some(match code {
            "pp" | "mm" if !self.eat("_") => sequence!(self, self.operand()?, sign),
            "ad" | "cl" => {
                // A function is shown without its signature.
                let mut target = self.expression()?;
                if let Node::Function { name, signature } = self.tree[target]
                    && let Node::Signature { qualifiers, .. } = &self.tree[signature]
                    && (code == "cl"
                        || (qualifiers.is_empty()
                            && matches!(self.tree[name], Node::Nested { .. })))
                {
                    target = name;
                }
                let target = self.as_operand(target);
                match code {
                    "ad" => sequence!(self, sign, target),
                    _ => sequence!(self, target, "(", self.expressions()?, ")"),
                }
            }
            "ix" => sequence!(self, self.operand()?, "[", self.expression()?, "]"),
            // It would otherwise end the template's arguments.
            "gt" => sequence!(self, "(", self.operand()?, sign, self.operand()?, ")"),
            "qu" => sequence!(self, self.operand()?, sign, self.operand()?, " : ", self.operand()?),
            _ if operands == 1 => sequence!(self, sign, self.operand()?),
            _ => sequence!(self, self.operand()?, sign, self.operand()?),
        })
    }

    fn cast(&mut self, code: &str) -> Option<Id> {
        let target = self.type_()?;
        let keyword = match code {
            "dc" => "dynamic_cast<",
            "sc" => "static_cast<",
            "cc" => "const_cast<",
            "rc" => "reinterpret_cast<",
            _ if self.eat("_") => {
                return Some(sequence!(self, "(", target, ")(", self.expressions()?, ")"));
            }
            _ => return Some(sequence!(self, "(", target, ")", self.operand()?)),
        };
        Some(sequence!(self, keyword, target, ">(", self.expression()?, ")"))
    }

    fn initializer(&mut self, code: &str) -> Option<Id> {
        let designator = match code {
            "di" => sequence!(self, ".", self.source_name()?),
            "dx" => sequence!(self, "[", self.expression()?, "]"),
            "dX" => sequence!(self, "[", self.expression()?, " ... ", self.expression()?, "]"),
            _ => {
                let target = if code == "tl" { self.type_()? } else { self.text("") };
                let list = sequence!(self, target, "{", self.expressions()?, "}");
                return Some(self.atom(list));
            }
        };
        Some(match self.ahead() {
            [b'd', b'i' | b'x' | b'X', ..] => sequence!(self, designator, self.expression()?),
            _ => sequence!(self, designator, "=", self.operand()?),
        })
    }

    fn new_expression(&mut self) -> Option<Id> {
        let placement = match self.eat("_") {
            true => self.text(""),
            false => sequence!(self, "(", self.list_until("_", Self::expression)?, ") "),
        };
        let target = self.type_()?;
        let initializer = match self.ahead() {
            _ if self.eat("E") => self.text(""),
            _ if self.eat("pi") => sequence!(self, "(", self.expressions()?, ")"),
            _ => self.expression()?,
        };
        Some(sequence!(self, "new ", placement, target, initializer))
    }

    fn requires_expression(&mut self, code: &str) -> Option<Id> {
        let parameters = match code {
            "rQ" => sequence!(self, "(", self.list_until("_", Self::type_)?, ") "),
            _ => self.text(""),
        };
        let requirements = self.until("E", |it| match it.take(1)? {
            "T" => Some(sequence!(it, " typename ", it.type_()?, ";")),
            "Q" => Some(sequence!(it, " requires ", it.expression()?, ";")),
            "X" => {
                let expression = it.expression()?;
                let exceptions = if it.eat("N") { " noexcept" } else { "" };
                let result =
                    if it.eat("R") { sequence!(it, " -> ", it.name()?.0) } else { it.text("") };
                Some(sequence!(it, " {", expression, "}", exceptions, result, ";"))
            }
            _ => None,
        })?;
        let requirements = self.tree.add(Node::Sequence(requirements));
        Some(sequence!(self, "requires ", parameters, "{", requirements, " }"))
    }

    fn subobject(&mut self) -> Option<Id> {
        let (part, whole) = (self.type_()?, self.expression()?);
        let offset = self.take_while(|c| c.is_ascii_digit() || c == 'n');
        self.take_while(|c| c.is_ascii_digit() || "_p".contains(c));
        self.expect("E")?;
        let offset = if offset.is_empty() { "0" } else { offset };
        Some(sequence!(self, whole, ".<", part, " at offset ", offset, ">"))
    }

    fn fold(&mut self) -> Option<Id> {
        let (code, (sign, _)) = (self.take(2)?, operator(self.take(2)?)?);
        let first = self.operand()?;
        Some(match code {
            "fl" => sequence!(self, "(...", sign, first, ")"),
            "fr" => sequence!(self, "(", first, sign, "...)"),
            "fL" | "fR" => sequence!(self, "(", first, sign, "...", sign, self.operand()?, ")"),
            _ => return None,
        })
    }

    fn function_param(&mut self) -> Option<Id> {
        if self.eat("fpT") {
            return Some(self.text("this"));
        }
        if self.take(2)? == "fL" {
            self.digits();
            self.expect("p")?;
        }
        self.qualifiers();
        let name = sequence!(self, "{parm#", self.ordinal(10)? + 1, "}");
        Some(self.atom(name))
    }

    fn scoped_name(&mut self) -> Option<Id> {
        let has_levels = matches!(self.ahead(), [b'0'..=b'9', ..]) && !self.has_former_scopes;
        let scope = if has_levels { self.prefix(false)? } else { self.type_()? };
        self.unresolved_name(Some(scope))
    }

    fn unresolved_name(&mut self, scope: Option<Id>) -> Option<Id> {
        if self.eat("dn") {
            let is_named = matches!(self.ahead(), [b'0'..=b'9', ..]);
            let class = if is_named { self.unresolved_name(None)? } else { self.type_()? };
            let name = sequence!(self, "~", class);
            return Some(scope.map_or(name, |scope| self.tree.add(Node::Nested { scope, name })));
        }
        let name = self.unqualified_name(scope)?;
        self.with_template_args(name)
    }

    fn literal(&mut self) -> Option<Id> {
        if self.eat("_Z") || self.eat("Z") {
            return self.encoding();
        }
        let kind = self.type_()?;
        let sign = if self.eat("n") { "-" } else { "" };
        let value = self.take_while(|c| c != 'E');
        let builtin = if let Node::Builtin(name) = self.tree[kind] { name } else { "" };
        let suffix = match (builtin, value) {
            (_, "") => return Some(kind),
            ("bool", "0") => return Some(sequence!(self, "false")),
            ("bool", "1") => return Some(sequence!(self, "true")),
            ("float" | "double" | "long double" | "__float128" | "half", _) => {
                return Some(sequence!(self, "(", kind, ")", sign, "[", value, "]"));
            }
            ("int", _) => "",
            ("unsigned int", _) => "u",
            ("long", _) => "l",
            ("unsigned long", _) => "ul",
            ("long long", _) => "ll",
            ("unsigned long long", _) => "ull",
            _ => return Some(sequence!(self, "(", kind, ")", sign, value)),
        };
        Some(sequence!(self, sign, value, suffix))
    }
}
