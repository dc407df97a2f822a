//! A nodes file that can be changed and written back with the user's own columns.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use super::{REQUIRED, Site};
use crate::table::{TableError, TableReader, TableWriter, rounded};

/// These are written back with a decimal point, however they were typed.
const NUMBERS: [&str; 13] = [
    "x_m",
    "y_m",
    "z_m",
    "latitude",
    "longitude",
    "altitude_m",
    "heading_deg",
    "gain_db",
    "clock_offset_s",
    "heading_sigma_deg",
    "gain_sigma_db",
    "clock_sigma_s",
    "position_sigma_m",
];

type Cells = Vec<Vec<u8>>;

/// A site, and the cells that it was read from. Changes go to the cells only.
#[derive(Clone, Debug, Default)]
pub struct NodesFile {
    /// As it was read.
    pub site: Site,
    titles: Cells,
    /// One for each node.
    rows: Vec<Cells>,
    places: HashMap<&'static str, usize>,
}

impl NodesFile {
    /// Reads a nodes file.
    pub fn read(path: &Path) -> Result<Self, TableError> {
        Self::from_table(TableReader::open(path, &REQUIRED)?)
    }

    fn from_table(table: TableReader) -> Result<Self, TableError> {
        let mut file = Self { titles: table.titles().map(<[u8]>::to_vec).collect(), ..Self::default() };
        let mut numbers = Vec::new();
        for name in NUMBERS {
            let column = table.column(name)?;
            numbers.extend(column.place().map(|place| (place, column)));
            file.places.extend(column.place().map(|place| (name, place)));
        }
        file.places.extend(table.column("mirrored")?.place().map(|place| ("mirrored", place)));
        file.site = Site::from_table(table, |row| {
            let mut cells: Cells = row.cells().map(<[u8]>::to_vec).collect();
            for &(place, column) in &numbers {
                if let Ok(Some(number)) = row.number(column) {
                    cells[place] = number.to_string().into();
                }
            }
            file.rows.push(cells);
            Ok(())
        })?;
        Ok(file)
    }

    /// Sets a cell of the node with this index, adding the column if the file lacks it.
    pub fn set(&mut self, node: usize, column: &'static str, text: &str) {
        let place = *self.places.entry(column).or_insert_with(|| {
            self.titles.push(column.into());
            self.rows.iter_mut().for_each(|row| row.push(Vec::new()));
            self.titles.len() - 1
        });
        self.rows[node][place] = text.into();
    }

    /// Like [`Self::set`], for a number rounded to `decimals` places.
    pub fn set_number(&mut self, node: usize, column: &'static str, number: f64, decimals: i32) {
        self.set(node, column, &rounded(number, decimals).to_string());
    }

    /// Moves a node to a point in the site's frame: in metres, in degrees or in both, as its row has it.
    pub fn set_position(&mut self, node: usize, [x_m, y_m]: [f64; 2]) {
        let mut values = vec![("x_m", x_m, 4), ("y_m", y_m, 4)];
        if let Some(place) = self.site.anchor.map(|anchor| anchor.to_lat_lon(x_m, y_m)) {
            values.extend([("latitude", place.latitude_deg, 9), ("longitude", place.longitude_deg, 9)]);
        }
        for (column, value, decimals) in values {
            if self.places.get(column).is_some_and(|&place| !self.rows[node][place].trim_ascii().is_empty()) {
                self.set_number(node, column, value, decimals);
            }
        }
    }

    /// Writes the header and the nodes' rows, separated by commas.
    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let mut table = TableWriter::bare(output);
        for row in [&self.titles].into_iter().chain(&self.rows) {
            row.iter().fold(&mut table, |table, cell| table.copy(cell)).end_row()?;
        }
        table.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_leave_the_other_cells_as_they_were() {
        let text = b"Node;Lat;Lon;Heading;Note\na;45,5;7,25;10;caf\xe9, roof\nb;45,501;7,25;;=1+1\n";
        let table = TableReader::new("nodes.csv", text.as_slice(), &REQUIRED).unwrap();
        let mut file = NodesFile::from_table(table).unwrap();
        file.set_number(1, "heading_deg", 33.333, 2);
        file.set_number(0, "gain_db", -1.5, 1);
        file.set_position(1, [0.0, 0.0]);
        let mut written = Vec::new();
        file.write(&mut written).unwrap();
        let expected =
            b"Node,Lat,Lon,Heading,Note,gain_db\na,45.5,7.25,10,\"caf\xe9, roof\",-1.5\nb,45.5,7.25,33.33,'=1+1,\n";
        assert_eq!(written.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }
}
