//! The annotated source and assembly of the hot functions.

use serde::Serialize;

#[derive(Serialize)]
pub struct Listing {
    function: usize,
}
