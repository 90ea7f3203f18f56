//! Writes out a name, within bounds of size and time.

use std::fmt::Write;

use super::parser::DEEPEST;
use super::tree::{Id, Modifier, Node, Tree};
use crate::demangle::text::{BoundedText, LONGEST_NAME};

/// Some parts print nothing, so the size of the text alone does not bound the work.
const MOST_STEPS: usize = 8 * LONGEST_NAME;

pub enum Stop {
    TooLong,
    Invalid,
}

pub type Outcome<T = ()> = Result<T, Stop>;

/// What template parameters stand for at some place in a name.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// Its position among the printer's scopes.
    scope: Option<usize>,
    /// Which item of a pack is being expanded.
    pack_item: Option<usize>,
    /// The lambda whose signature this is. The parameters there are its own.
    lambda: Option<Id>,
}

pub struct Printer<'t, 'a> {
    pub tree: &'t Tree<'a>,
    pub text: BoundedText,
    /// The last character that was written, even if it was taken back.
    pub last: char,
    pub context: Context,
    /// The arguments of a function template, and the context that they are written in.
    scopes: Vec<(Id, Context)>,
    /// Those of the template whose name is being printed.
    own_arguments: Option<Id>,
    /// How many more lists of template arguments may lie within each other.
    nesting: usize,
    depth: usize,
    steps: usize,
}

impl<'t, 'a> Printer<'t, 'a> {
    pub fn new(tree: &'t Tree<'a>, nesting: usize) -> Self {
        let (text, last, context, scopes, own_arguments, depth, steps) = Default::default();
        Self { tree, text, last, context, scopes, own_arguments, nesting, depth, steps }
    }

    pub fn write(&mut self, text: &str) -> Outcome {
        self.last = text.chars().next_back().unwrap_or(self.last);
        self.text.write_str(text).map_err(|_| Stop::TooLong)
    }

    pub fn step(&mut self) -> Outcome {
        self.steps += 1;
        if self.steps > MOST_STEPS { Err(Stop::TooLong) } else { Ok(()) }
    }

    /// Leaves the context as it was.
    pub fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.step()?;
        if self.depth == DEEPEST {
            return Err(Stop::TooLong);
        }
        let context = self.context;
        self.depth += 1;
        let result = work(self);
        (self.depth, self.context) = (self.depth - 1, context);
        result
    }

    pub fn print(&mut self, id: Id) -> Outcome {
        self.deeper(|it| it.print_node(id))
    }

    pub fn print_between(&mut self, before: &str, id: Id, after: &str) -> Outcome {
        self.write(before)?;
        self.print(id)?;
        self.write(after)
    }

    fn print_node(&mut self, id: Id) -> Outcome {
        match self.tree[id] {
            Node::Text(text) | Node::Builtin(text) => self.write(text),
            Node::Number(number) => self.write(&number.to_string()),
            Node::Sequence(ref parts) => parts.iter().try_for_each(|&part| self.print(part)),
            Node::List(ref items) | Node::Pack(ref items) => self.print_list(items),
            Node::Structor(inner) | Node::Atom(inner) => self.print(inner),
            Node::Nested { scope, name } => {
                self.print(scope)?;
                self.print_between("::", name, "")
            }
            Node::Local { function, entity } => {
                self.deeper(|it| it.print_function(function, false))?;
                self.print_between("::", entity, "")
            }
            Node::Tagged { name, tag } => {
                self.print(name)?;
                self.print_between("[abi:", tag, "]")
            }
            Node::Template { name, arguments } => self.print_template(name, arguments),
            Node::Conversion(target) => {
                self.own_arguments.inspect(|&arguments| self.enter(arguments));
                self.print_between("operator ", target, "")
            }
            Node::Lambda { head, parameters, number, .. } => {
                self.context.lambda = Some(id);
                self.write("{lambda")?;
                head.map_or(Ok(()), |head| self.print_between("<", head, ">"))?;
                self.print_between("(", parameters, &format!(")#{number}}}"))
            }
            Node::Function { .. } => self.print_function(id, true),
            Node::Signature { .. } | Node::Modified(..) => self.print_type(id),
            Node::Parameter(position) => self.print_parameter(position),
            Node::Expansion(pattern) => self.print_expansion(pattern),
            Node::PackSize(pattern) => {
                let size = self.pack_size(pattern)?.unwrap_or(0);
                self.write(&size.to_string())
            }
        }
    }

    /// The commas before empty packs at the end are taken back.
    fn print_list(&mut self, items: &[Id]) -> Outcome {
        let mut end = self.text.0.len();
        for (position, &item) in items.iter().enumerate() {
            self.write(if position == 0 { "" } else { ", " })?;
            let start = self.text.0.len();
            self.print(item)?;
            end = if self.text.0.len() > start { self.text.0.len() } else { end };
        }
        self.text.0.truncate(end);
        Ok(())
    }

    fn print_template(&mut self, name: Id, arguments: Id) -> Outcome {
        let outer = self.own_arguments.replace(arguments);
        self.print(name)?;
        self.own_arguments = outer;
        self.write(if self.last == '<' { " <" } else { "<" })?;
        if self.nesting == 0 {
            return self.write("…>");
        }
        self.nesting -= 1;
        self.print(arguments)?;
        self.nesting += 1;
        self.write(if self.last == '>' { " >" } else { ">" })
    }

    /// From now on, parameters stand for these arguments.
    pub fn enter(&mut self, arguments: Id) {
        self.scopes.push((arguments, self.context));
        self.context = Context { scope: Some(self.scopes.len() - 1), ..Context::default() };
    }

    /// The whole argument for a parameter, and the context that it is written in.
    fn whole_argument(&self, position: usize) -> Option<(Id, Context)> {
        let (arguments, context) = self.scopes[self.context.scope?];
        let argument = *self.tree.items(arguments).get(position)?;
        self.context.lambda.is_none().then_some((argument, context))
    }

    /// The same, but only the current item of a pack that is being expanded.
    pub fn argument(&self, position: usize) -> Option<(Id, Context)> {
        let (argument, context) = self.whole_argument(position)?;
        match (&self.tree[argument], self.context.pack_item) {
            (Node::Pack(items), Some(item)) => Some((*items.get(item)?, context)),
            _ => Some((argument, context)),
        }
    }

    fn print_parameter(&mut self, position: usize) -> Outcome {
        if let Some(Node::Lambda { declared, .. }) = self.context.lambda.map(|it| &self.tree[it]) {
            return match declared.get(position) {
                Some(&name) => self.print(name),
                None => self.write(&format!("auto:{}", position + 1)),
            };
        }
        let argument;
        (argument, self.context) = self.argument(position).ok_or(Stop::Invalid)?;
        self.print(argument)
    }

    fn print_expansion(&mut self, pattern: Id) -> Outcome {
        match self.pack_size(pattern)? {
            None if self.tree.is_atom(pattern) => self.print_between("", pattern, "..."),
            None => self.print_between("(", pattern, ")..."),
            Some(size) => (0..size).try_for_each(|item| {
                self.context.pack_item = Some(item);
                self.print_between(if item == 0 { "" } else { ", " }, pattern, "")
            }),
        }
    }

    /// That of the first pack that `pattern` refers to.
    fn pack_size(&mut self, pattern: Id) -> Outcome<Option<usize>> {
        let mut pending = vec![pattern];
        while let Some(id) = pending.pop() {
            self.step()?;
            let before = pending.len();
            match self.tree[id] {
                Node::Parameter(position) => {
                    let argument = self.whole_argument(position).map(|(it, _)| &self.tree[it]);
                    if let Some(Node::Pack(items)) = argument {
                        return Ok(Some(items.len()));
                    }
                }
                Node::Sequence(ref parts) | Node::List(ref parts) | Node::Pack(ref parts) => {
                    pending.extend(parts.iter().rev());
                }
                Node::Nested { scope: first, name: second }
                | Node::Template { name: first, arguments: second }
                | Node::Modified(second, Modifier::Member(first) | Modifier::Array(first)) => {
                    pending.extend([second, first]);
                }
                Node::Signature { result, parameters, .. } => {
                    pending.extend([parameters].into_iter().chain(result));
                }
                Node::Modified(inner, _) | Node::Atom(inner) | Node::Conversion(inner) => {
                    pending.push(inner);
                }
                _ => {}
            }
            self.steps += pending.len() - before;
        }
        Ok(None)
    }
}
