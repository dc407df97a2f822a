//! Arrays by name or from a file.

use std::path::Path;

use tyto_common::array::Array;

/// The array that an `ARRAY` argument names.
pub(crate) fn resolve(name: &str) -> anyhow::Result<Array> {
    Ok(Array::read(Path::new(name))?)
}
