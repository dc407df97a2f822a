//! CSV tables as people save them. Every table that Tyto reads or writes goes through here.

mod dialect;
mod reader;
mod writer;

pub use reader::{Column, Row, TableReader};
pub use writer::{TableWriter, rounded};

/// What is wrong with a table, and where.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct TableError {
    /// The file's name as the user gave it.
    pub file: String,
    /// Counted from 1, if one line is to blame.
    pub line: Option<u64>,
    /// In plain words.
    pub cause: String,
}

/// Whether a spreadsheet would run this text as a formula, were it not for any quotes before it.
fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err()
}

#[cfg(test)]
mod tests;
