//! Whose calls are counted.

#[derive(Clone, Default)]
pub struct CallScope {
    /// Programs, and libraries outside the system's folders.
    pub own_code: bool,
    /// Names or globs.
    pub modules: Vec<String>,
}

impl CallScope {
    pub fn is_empty(&self) -> bool {
        !self.own_code && self.modules.is_empty()
    }
}
