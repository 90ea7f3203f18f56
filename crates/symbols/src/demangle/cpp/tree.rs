//! The parts of a name. They refer to each other by index, since one may be used many times.

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Id(usize);

pub enum Node<'a> {
    /// An identifier, or punctuation.
    Text(&'a str),
    Number(usize),
    Builtin(&'static str),
    /// Its parts, one after another.
    Sequence(Vec<Id>),
    /// Its items, with commas between them.
    List(Vec<Id>),
    Nested {
        scope: Id,
        name: Id,
    },
    Local {
        function: Id,
        entity: Id,
    },
    Tagged {
        name: Id,
        tag: Id,
    },
    Template {
        name: Id,
        arguments: Id,
    },
    /// A constructor or destructor.
    Structor(Id),
    /// `operator` and this type.
    Conversion(Id),
    /// `declared` has the names of the template parameters that are written out in `head`.
    Lambda {
        head: Option<Id>,
        declared: Vec<Id>,
        parameters: Id,
        number: usize,
    },
    Function {
        name: Id,
        signature: Id,
    },
    Signature {
        result: Option<Id>,
        parameters: Id,
        qualifiers: Vec<Id>,
    },
    Modified(Id, Modifier),
    /// A template's parameter, by its position.
    Parameter(usize),
    /// An argument that is a list of arguments.
    Pack(Vec<Id>),
    /// A pattern, repeated for each item of the pack in it.
    Expansion(Id),
    /// How many items the pack in it has.
    PackSize(Id),
    /// An expression that needs no parentheses as an operand.
    Atom(Id),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Modifier {
    Pointer,
    Reference,
    RvalueReference,
    /// `const`, `volatile` or `restrict`, after a space.
    Qualifier(&'static str),
    /// What a compiler adds in a qualifier's place, such as `_Complex`.
    Extension(Id),
    /// A pointer to a member of this class.
    Member(Id),
    /// With this dimension.
    Array(Id),
}

#[derive(Default)]
pub struct Tree<'a>(Vec<Node<'a>>);

impl<'a> std::ops::Index<Id> for Tree<'a> {
    type Output = Node<'a>;

    fn index(&self, id: Id) -> &Node<'a> {
        &self.0[id.0]
    }
}

impl<'a> Tree<'a> {
    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.0.push(node);
        Id(self.0.len() - 1)
    }

    pub fn items(&self, list: Id) -> &[Id] {
        match &self[list] {
            Node::List(items) | Node::Pack(items) => items,
            _ => &[],
        }
    }

    /// Whether an expression is printed without parentheses where it is an operand.
    pub fn is_atom(&self, id: Id) -> bool {
        matches!(self[id], Node::Text(_) | Node::Nested { .. } | Node::Atom(_))
    }

    /// The function's own name and its arguments, if `name` is that of a template's instance.
    pub fn instance(&self, mut name: Id) -> Option<(Id, Id)> {
        loop {
            match self[name] {
                Node::Local { entity, .. } => name = entity,
                Node::Template { name, arguments } => return Some((name, arguments)),
                _ => return None,
            }
        }
    }

    /// Only the symbols of templates' instances give one, if their functions can have one.
    pub fn has_result(&self, name: Id) -> bool {
        let Some((mut name, _)) = self.instance(name) else { return false };
        loop {
            match self[name] {
                Node::Nested { name: inner, .. } | Node::Tagged { name: inner, .. } => name = inner,
                Node::Structor(_) | Node::Conversion(_) => return false,
                _ => return true,
            }
        }
    }
}
