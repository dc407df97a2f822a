//! Writes rows cell by cell.

use std::fmt::Display;
use std::io::{self, Write};

use super::looks_like_formula;

/// The number that a table shows for `number` at `decimals` places.
pub fn rounded(number: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    // Adding zero turns -0 into 0.
    (number * scale).round() / scale + 0.0
}

/// A table being written. Cells gather in a row, and [`Self::end_row`] sends it.
pub struct TableWriter<W: Write> {
    rows: csv::Writer<W>,
    record: csv::ByteRecord,
    cell: Vec<u8>,
}

impl<W: Write> TableWriter<W> {
    /// Writes the header. The output is buffered.
    pub fn new(output: W, header: &[&str]) -> io::Result<Self> {
        let mut table = Self { record: header.into(), ..Self::bare(output) };
        table.end_row()?;
        Ok(table)
    }

    /// A table whose first row will be its header.
    pub fn bare(output: W) -> Self {
        Self { rows: csv::Writer::from_writer(output), record: csv::ByteRecord::new(), cell: Vec::new() }
    }

    /// Adds a cell of a user's own table, in whatever encoding. It is guarded as by [`Self::text`].
    pub fn copy(&mut self, cell: &[u8]) -> &mut Self {
        let needs_guard = !cell.starts_with(b"'") && looks_like_formula(&String::from_utf8_lossy(cell));
        self.record.push_field(&[if needs_guard { b"'".as_slice() } else { b"" }, cell].concat());
        self
    }

    /// Adds a value of Tyto's own making, such as a time or an id. `None` is an empty cell.
    pub fn value(&mut self, value: Option<impl Display>) -> &mut Self {
        self.cell.clear();
        if let Some(value) = value {
            // Writing to a vector cannot fail.
            let _ = write!(self.cell, "{value}");
        }
        self.record.push_field(&self.cell);
        self
    }

    /// Adds a number rounded to `decimals` places, with no trailing zeros.
    pub fn number(&mut self, number: impl Into<Option<f64>>, decimals: i32) -> &mut Self {
        self.value(number.into().map(|number| rounded(number, decimals)))
    }

    /// Adds a user's text. What a spreadsheet would run gets a leading `'`, which the reader drops.
    pub fn text<'a>(&mut self, text: impl Into<Option<&'a str>>) -> &mut Self {
        let text = text.into().unwrap_or_default();
        let guard = if looks_like_formula(text) { "'" } else { "" };
        self.value(Some(format_args!("{guard}{text}")))
    }

    /// Sends the row.
    pub fn end_row(&mut self) -> io::Result<()> {
        let written = self.rows.write_byte_record(&self.record);
        self.record.clear();
        written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    /// Pushes buffered rows out. Call it at the end, since dropping the writer hides errors.
    pub fn flush(&mut self) -> io::Result<()> {
        self.rows.flush()
    }
}
