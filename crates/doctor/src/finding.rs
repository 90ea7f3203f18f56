//! One line of the report.

pub struct Finding {
    pub fact: String,
    /// `None` when all is well.
    pub remedy: Option<String>,
}

impl Finding {
    pub(crate) fn fine(fact: impl Into<String>) -> Self {
        Self { fact: fact.into(), remedy: None }
    }

    pub fn problem(fact: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { fact: fact.into(), remedy: Some(remedy.into()) }
    }
}
