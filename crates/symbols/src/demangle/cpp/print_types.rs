//! Writes types and functions. Their declarators read from the inside out, as in `int (*f())[3]`.

use super::print::{Context, Outcome, Printer};
use super::tree::{Id, Modifier, Node};

/// What a declarator does to the type within it.
#[derive(Clone, Copy)]
enum Layer<'t> {
    Modifier(Modifier),
    Call { parameters: Id, qualifiers: &'t [Id] },
    Name(Id),
}

/// The outermost first.
type Layers<'t> = Vec<(Layer<'t>, Context)>;

impl<'t> Printer<'t, '_> {
    pub fn print_type(&mut self, id: Id) -> Outcome {
        self.print_declaration(Some(id), Vec::new())
    }

    /// `id` may also be a name without a signature.
    pub fn print_function(&mut self, id: Id, has_result: bool) -> Outcome {
        let tree = self.tree;
        let Node::Function { name, signature } = tree[id] else { return self.print(id) };
        let Node::Signature { result, parameters, ref qualifiers } = tree[signature] else {
            return self.print(name);
        };
        let mut layers = vec![(Layer::Name(name), self.context)];
        if let Some((_, arguments)) = tree.instance(name) {
            self.enter(arguments);
        }
        layers.push((Layer::Call { parameters, qualifiers }, self.context));
        self.print_declaration(result.filter(|_| has_result), layers)
    }

    fn print_declaration(&mut self, mut inner: Option<Id>, mut layers: Layers<'t>) -> Outcome {
        let tree = self.tree;
        while let Some(id) = inner {
            self.step()?;
            match tree[id] {
                Node::Modified(modified, modifier) => {
                    add_modifier(&mut layers, modifier, self.context);
                    inner = Some(modified);
                }
                Node::Signature { result, parameters, ref qualifiers } => {
                    layers.push((Layer::Call { parameters, qualifiers }, self.context));
                    inner = result;
                }
                Node::Parameter(position) => {
                    let Some((argument, context)) = self.argument(position) else { break };
                    (inner, self.context) = (Some(argument), context);
                }
                _ => break,
            }
        }
        inner.map_or(Ok(()), |base| self.print(base))?;
        self.print_layers(&layers, inner.is_some())
    }

    fn print_layers(&mut self, mut layers: &[(Layer, Context)], follows_base: bool) -> Outcome {
        while let Some((&(layer, context), outer)) = layers.split_last() {
            (self.context, layers) = (context, outer);
            match layer {
                Layer::Name(name) => self.print(name)?,
                Layer::Modifier(Modifier::Pointer) => self.write("*")?,
                Layer::Modifier(Modifier::Reference) => self.write("&")?,
                Layer::Modifier(Modifier::RvalueReference) => self.write("&&")?,
                Layer::Modifier(Modifier::Qualifier(word)) => self.write(word)?,
                Layer::Modifier(Modifier::Extension(word)) => self.print_between(" ", word, "")?,
                Layer::Modifier(Modifier::Member(class)) => {
                    self.print_between(if self.last == '(' { "" } else { " " }, class, "::*")?;
                }
                Layer::Modifier(Modifier::Array(size)) => {
                    let (open, close) = match outer.last() {
                        None => ("", " ["),
                        Some((Layer::Modifier(Modifier::Array(_)), _)) => ("", "["),
                        Some(_) => (" (", ") ["),
                    };
                    self.write(open)?;
                    self.deeper(|it| it.print_layers(outer, false))?;
                    return self.print_between(close, size, "]");
                }
                Layer::Call { parameters, qualifiers } => {
                    self.write(if follows_base { " " } else { "" })?;
                    self.print_callee(outer)?;
                    self.print_between("(", parameters, ")")?;
                    return qualifiers.iter().try_for_each(|&qualifier| self.print(qualifier));
                }
            }
        }
        Ok(())
    }

    /// What stands between a function's result and its parameters.
    fn print_callee(&mut self, layers: &[(Layer, Context)]) -> Outcome {
        let (open, close) = match layers.last() {
            Some((Layer::Modifier(modifier), _)) => {
                let is_sign = matches!(
                    modifier,
                    Modifier::Pointer | Modifier::Reference | Modifier::RvalueReference
                );
                let is_apart = self.last == ' ' || (is_sign && matches!(self.last, '(' | '*'));
                (if is_apart { "(" } else { " (" }, ")")
            }
            _ => ("", ""),
        };
        self.write(open)?;
        self.deeper(|it| it.print_layers(layers, false))?;
        self.write(close)
    }
}

/// Template arguments can bring together what C++ then simplifies.
fn add_modifier(layers: &mut Layers, modifier: Modifier, context: Context) {
    let is_qualifier =
        |(layer, _): &&(Layer, _)| matches!(layer, Layer::Modifier(Modifier::Qualifier(_)));
    let qualified = layers.len() - layers.iter().rev().take_while(is_qualifier).count();
    let is = |wanted| move |(layer, _): &(Layer, _)| matches!(layer, Layer::Modifier(it) if *it == wanted);
    let layer = (Layer::Modifier(modifier), context);
    match modifier {
        Modifier::Qualifier(_) if layers[qualified..].iter().any(is(modifier)) => {}
        // The qualifiers of an array are those of its elements.
        Modifier::Array(_) => layers.insert(qualified, layer),
        Modifier::Reference | Modifier::RvalueReference => {
            if !layers.last().is_some_and(is(Modifier::Reference)) {
                layers.pop_if(|outer| is(Modifier::RvalueReference)(outer));
                layers.push(layer);
            }
        }
        _ => layers.push(layer),
    }
}
