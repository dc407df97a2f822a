//! Reads rows and their cells, naming the file, line and cause of each fault.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use super::dialect::{self, Dialect, could_be_thousands};
use super::{TableError, looks_like_formula};
use crate::program::decoded;
use crate::report::{Name, check_name, normal_name};
use crate::time::Time;

/// The header must lie within this many bytes of the start.
const HEAD_BYTES: u64 = 1 << 16;
/// No row is longer than this.
const MAX_ROW_BYTES: u64 = 1 << 20;

/// A column of one table, or the lack of it. Every cell of an absent column is empty.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    name: &'static str,
    place: Option<usize>,
}

impl Column {
    /// Whether the table has it.
    pub fn is_present(self) -> bool {
        self.place.is_some()
    }

    /// Its place in [`TableReader::titles`].
    pub fn place(self) -> Option<usize> {
        self.place
    }
}

/// Stops a row that never ends, and remembers enough to tell how the last row ended.
struct Watched {
    input: Box<dyn Read>,
    bytes_read: u64,
    row_start: u64,
    last_read: Vec<u8>,
    /// Whether a lone CR ends each line.
    has_cr_lines: bool,
}

impl Watched {
    /// The byte before `offset`, if it is in the last read. After the end of the input it is not.
    fn byte_before(&self, offset: u64) -> Option<u8> {
        self.last_read.iter().rev().nth((self.bytes_read - offset) as usize).copied()
    }
}

/// Lines are counted by their LFs.
fn cr_to_lf(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_read - self.row_start > MAX_ROW_BYTES {
            return Err(io::Error::other("a row is longer than 1 MiB; is a quote left open?"));
        }
        let count = self.input.read(buffer)?;
        self.bytes_read += count as u64;
        if self.has_cr_lines {
            cr_to_lf(&mut buffer[..count]);
        }
        buffer[..count].clone_into(&mut self.last_read);
        Ok(count)
    }
}

/// A table being read from top to bottom.
pub struct TableReader {
    file: String,
    dialect: Dialect,
    decimal_mark: Option<char>,
    rows: csv::Reader<Watched>,
    titles: csv::ByteRecord,
    record: csv::ByteRecord,
    failed: bool,
}

impl TableReader {
    /// Opens a file, or standard input for `-`, and finds the header that names `required`.
    pub fn open(path: &Path, required: &[&str]) -> Result<Self, TableError> {
        if path == Path::new("-") {
            return Self::new("standard input", io::stdin(), required);
        }
        let file = path.display().to_string();
        match File::open(path) {
            Ok(input) => Self::new(&file, input, required),
            Err(error) => Err(TableError { file, line: None, cause: error.to_string() }),
        }
    }

    /// Like [`Self::open`] for any input. `file` is its name in messages.
    pub fn new(file: &str, input: impl Read + 'static, required: &[&str]) -> Result<Self, TableError> {
        let error = |cause| TableError { file: file.into(), line: None, cause };
        let mut input = decoded(input);
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|e| error(e.to_string()))?;
        let has_cr_lines = !head.contains(&b'\n');
        if has_cr_lines {
            cr_to_lf(&mut head);
        }
        let dialect = Dialect::of(&head, required).map_err(error)?;
        let decimal_mark = dialect.decimal_mark(&head);
        let input = Box::new(Cursor::new(head.split_off(dialect.header_offset)).chain(input));
        let watched = Watched { input, bytes_read: 0, row_start: 0, last_read: Vec::new(), has_cr_lines };
        let mut rows = dialect::csv_reader(dialect.separator, watched);
        let mut record = csv::ByteRecord::new();
        rows.read_byte_record(&mut record).map_err(|e| error(e.to_string()))?;
        Ok(Self { file: file.into(), dialect, decimal_mark, rows, titles: record.clone(), record, failed: false })
    }

    /// The header's cells as they were typed.
    pub fn titles(&self) -> impl Iterator<Item = &[u8]> {
        self.titles.iter()
    }

    /// Looks a column up by its name or a usual alias. Two columns of that name are an error.
    pub fn column(&self, name: &'static str) -> Result<Column, TableError> {
        match dialect::find(&self.dialect.header, name)[..] {
            [] => Ok(Column { name, place: None }),
            [place] => Ok(Column { name, place: Some(place) }),
            _ => Err(TableError {
                line: Some(self.dialect.lines_before_header + 1),
                ..self.error(format!("more than one column could be {name}"))
            }),
        }
    }

    /// An error about the whole table.
    pub fn error(&self, cause: impl Into<String>) -> TableError {
        TableError { file: self.file.clone(), line: None, cause: cause.into() }
    }

    /// The next row that holds anything. After an error in one row, the next can still be read.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, TableError> {
        loop {
            self.rows.get_mut().row_start = self.rows.position().byte();
            if self.failed {
                return Ok(None);
            }
            match self.rows.read_byte_record(&mut self.record) {
                Ok(false) => return Ok(None),
                Ok(true) if self.holds_no_data() => {}
                Ok(true) => break,
                Err(error) => {
                    self.failed = true;
                    return Err(Row { table: self }.error(error.to_string()));
                }
            }
        }
        let (row, width) = (Row { table: self }, self.dialect.header.len());
        if self.record.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            let cells = self.record.len();
            return Err(
                row.error(format!("{cells} cells under a header of {width}; quote cells that hold the separator"))
            );
        }
        if self.record.len() < width && self.row_terminator().is_none() {
            return Err(row.error("the file is cut off in the middle of this row"));
        }
        Ok(Some(row))
    }

    /// The byte that ended the current row, or `None` if the end of the input did.
    fn row_terminator(&self) -> Option<u8> {
        self.rows.get_ref().byte_before(self.rows.position().byte())
    }

    /// Whether the row is empty, a `#` remark, or the header again, as where files were joined.
    fn holds_no_data(&self) -> bool {
        let (record, header) = (&self.record, &self.dialect.header);
        let is_header = |(cell, name): (&[u8], &String)| {
            !cell.first().is_some_and(u8::is_ascii_digit)
                && dialect::plain_name(&String::from_utf8_lossy(cell)) == *name
        };
        let mut filled = record.iter().map(<[u8]>::trim_ascii).filter(|cell| !cell.is_empty());
        filled.next().is_none_or(|first| first.starts_with(b"#") && filled.next().is_none())
            || record.len() == header.len() && record.iter().zip(header).all(is_header)
    }
}

/// One row of a [`TableReader`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a TableReader,
}

impl<'a> Row<'a> {
    /// An error about this row.
    pub fn error(self, cause: impl Into<String>) -> TableError {
        let table = self.table;
        // The reader's own line is where it stopped, which is past the row if a lone LF ended it.
        let line = table.rows.position().line() - u64::from(table.row_terminator() == Some(b'\n'));
        TableError { line: Some(table.dialect.lines_before_header + line), ..table.error(cause) }
    }

    /// One cell for each title, as it was typed.
    pub fn cells(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.table.titles.len()).map(|place| self.table.record.get(place).unwrap_or_default())
    }

    /// A cell's text without the spaces around it, or `None` if it is empty.
    pub fn text(self, column: Column) -> Result<Option<&'a str>, TableError> {
        let Some(cell) = column.place.and_then(|place| self.table.record.get(place)) else { return Ok(None) };
        let text = str::from_utf8(cell)
            .map_err(|_| self.error(format!("{} is not UTF-8 text; save the file as CSV UTF-8", column.name)))?
            .trim();
        let text = text.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(text);
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// The name of a node, a label or an event, or `None` if the cell is empty.
    pub fn name(self, column: Column) -> Result<Option<Name>, TableError> {
        let Some(name) = self.text(column)?.map(normal_name) else { return Ok(None) };
        check_name(column.name, &name).map_err(|cause| self.error(cause))?;
        Ok(Some(name.into()))
    }

    /// A cell's text with a decimal point for its decimal mark. `NA`, as R writes it, is empty.
    fn numeral(self, column: Column) -> Result<Option<Cow<'a, str>>, TableError> {
        let Some(text) = self.text(column)? else { return Ok(None) };
        if ["NA", "N/A", "null"].iter().any(|unknown| text.eq_ignore_ascii_case(unknown)) {
            return Ok(None);
        }
        let text = dialect::without_unit(text, column.name);
        let has_comma = text.contains(',');
        let doubtful = match (self.table.decimal_mark, has_comma) {
            (Some(','), false) => could_be_thousands(text, '.'),
            (Some(','), true) | (_, false) => false,
            (mark, true) => could_be_thousands(text, ',') && (mark.is_some() || self.table.dialect.separator != b';'),
        };
        if doubtful {
            let cause =
                format!("{} '{text}' could be a decimal or thousands; write it with no thousands mark", column.name);
            return Err(self.error(cause));
        }
        let is_plain = !has_comma && text.is_ascii();
        Ok(Some(if is_plain { text.into() } else { dialect::with_point(text).into() }))
    }

    /// A finite number, or `None` if the cell is empty.
    pub fn number(self, column: Column) -> Result<Option<f64>, TableError> {
        let Some(numeral) = self.numeral(column)? else { return Ok(None) };
        let text = || self.text(column).ok().flatten().unwrap_or_default();
        let grouped = || dialect::ungrouped(dialect::without_unit(text(), column.name))?.parse().ok();
        let number = numeral.parse().ok().or_else(grouped).filter(|number: &f64| number.is_finite());
        let fault = || self.error(format!("{} is '{:.60}', which is not a finite number", column.name, text()));
        number.ok_or_else(fault).map(Some)
    }

    /// A whole number from zero up, or `None` if the cell is empty.
    pub fn count(self, column: Column) -> Result<Option<u64>, TableError> {
        // A float would round those above 2^53.
        if let Some(Ok(count)) = self.text(column)?.map(str::parse) {
            return Ok(Some(count));
        }
        match self.number(column)? {
            Some(number) if number < 0.0 || number.fract() != 0.0 => {
                Err(self.error(format!("{} is {number}, which is not a whole number from 0 up", column.name)))
            }
            number => Ok(number.map(|number| number as u64)),
        }
    }

    /// Seconds or a date, or `None` if the cell is empty. A date with no offset is UTC.
    pub fn time(self, column: Column) -> Result<Option<Time>, TableError> {
        let parse = |text: Cow<str>| text.parse().map_err(|error| self.error(format!("{} {error}", column.name)));
        self.numeral(column)?.map(parse).transpose()
    }

    /// Reads a cell that must not be empty: `row.required(x, Row::number)`.
    pub fn required<T>(
        self,
        column: Column,
        read: fn(Self, Column) -> Result<Option<T>, TableError>,
    ) -> Result<T, TableError> {
        read(self, column)?.ok_or_else(|| self.error(format!("{} is empty", column.name)))
    }
}
