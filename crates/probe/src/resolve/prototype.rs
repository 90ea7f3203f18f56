//! The parameters and the result of a kernel function that only BTF describes.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::object::Object;
use super::points::{Finder, Point};
use crate::btf::Prototype;
use crate::value::abi;
use crate::value::storage::Storage;
use crate::value::types::Type;

impl Finder<'_, '_, '_> {
    /// BTF knows a function only by its name, and only as its source declares it.
    fn prototype(self, point: &Point) -> Result<Prototype> {
        let (table, name) = (&self.module.symbols.table, self.module.name());
        let btf = self.btf.with_context(|| format!("{name} has no debug information or BTF"))?;
        let symbol = self.module.symbol_at(point.entry).context("it has no symbol")?;
        let function = &symbol.name;
        ensure!(
            !function.contains('.'),
            "{function} is a clone, whose parameters may not be those that BTF describes"
        );
        for alias in table.starting_at(symbol.start) {
            ensure!(
                table.named(&alias.name).count() == 1,
                "several functions are named {}, and BTF does not tell them apart",
                alias.name
            );
            if let Some(prototype) = btf.prototype(&alias.name) {
                return Ok(prototype);
            }
        }
        bail!("BTF does not describe {function}")
    }

    pub fn declared_parameters(self, point: &Point) -> Result<Vec<(String, Object)>> {
        let Prototype { parameters, result } = self.prototype(point)?;
        ensure!(point.address == point.entry, "BTF tells of parameters only at a function's entry");
        let (names, types): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
        let objects = (0..types.len()).map(|index| {
            let place = abi::last_parameter(self.module.arch, &types[..=index], &result)
                .unwrap_or(Storage::missing("it is not known where such a value is passed"));
            Object::new(place, types[index].clone())
        });
        Ok(names.into_iter().zip(objects).collect())
    }

    pub fn declared_result(self, point: &Point) -> Option<Rc<Type>> {
        self.prototype(point).ok().map(|prototype| prototype.result)
    }
}
