//! A file of records: CSV, or GeoJSON points.

use std::io::{self, BufWriter, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tyto_common::geo::{Anchor, LatLon};
use tyto_common::program;
use tyto_common::table::TableWriter;
use tyto_common::track::Fix;

use super::record::{Cell, PLACE_COLUMNS, Record, place_cells};

enum Format {
    Csv(Box<TableWriter<Box<dyn Write>>>),
    GeoJson { output: BufWriter<Box<dyn Write>>, separator: &'static str },
}

/// Records of one kind on their way to a file.
pub(crate) struct Sheet<R> {
    name: String,
    format: Format,
    anchor: Option<Anchor>,
    kind: PhantomData<R>,
}

pub(crate) fn is_geojson(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("geojson"))
}

/// `-` is standard output.
pub(crate) fn create(path: &Path, inputs: &[PathBuf]) -> anyhow::Result<Box<dyn Write>> {
    Ok(if path == Path::new("-") {
        Box::new(io::stdout().lock())
    } else {
        Box::new(program::create_output(path, inputs)?)
    })
}

impl<R: Record> Sheet<R> {
    /// GeoJSON for a `.geojson` name, else CSV. `-` is standard output.
    pub(crate) fn create(path: &Path, anchor: Option<Anchor>, inputs: &[PathBuf]) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let is_geojson = is_geojson(path);
        anyhow::ensure!(
            !is_geojson || anchor.is_some(),
            "{name}: GeoJSON needs latitude and longitude in the nodes file"
        );
        let output = create(path, inputs)?;
        let format = if is_geojson {
            let mut output = BufWriter::new(output);
            output.write_all(br#"{"type":"FeatureCollection","features":["#)?;
            Format::GeoJson { output, separator: "\n" }
        } else {
            let header = [R::COLUMNS, if anchor.is_some() { &PLACE_COLUMNS } else { &[] }].concat();
            Format::Csv(Box::new(TableWriter::new(output, &header)?))
        };
        Ok(Self { name, format, anchor, kind: PhantomData })
    }

    pub(crate) fn write(&mut self, record: &R, fix: &Fix) -> anyhow::Result<()> {
        let [x_m, y_m, _] = fix.position_m;
        self.write_at(record, self.anchor.map(|anchor| anchor.to_lat_lon(x_m, y_m)))
    }

    pub(crate) fn write_at(&mut self, record: &R, place: Option<LatLon>) -> anyhow::Result<()> {
        match &mut self.format {
            Format::Csv(table) => {
                let place = self.anchor.map(|_| place.map_or([Cell::Empty; 2], place_cells));
                record.cells().chain(place.into_iter().flatten()).for_each(|cell| add(table, cell));
                table.end_row()
            }
            Format::GeoJson { output, separator } => {
                let separator = std::mem::replace(separator, ",\n");
                output.write_all(separator.as_bytes()).and_then(|()| write_feature(output, record, place))
            }
        }
        .with_context(|| self.name.clone())
    }

    pub(crate) fn finish(self) -> anyhow::Result<()> {
        match self.format {
            Format::Csv(mut table) => table.flush(),
            Format::GeoJson { mut output, .. } => output.write_all(b"\n]}\n").and_then(|()| output.flush()),
        }
        .context(self.name)
    }
}

/// A GIS takes only text for a date, so `time` repeats `time_s` as one.
fn write_feature(output: &mut impl Write, record: &impl Record, place: Option<LatLon>) -> io::Result<()> {
    let mut properties = record.to_json(place);
    if let Some(Cell::Time(time)) = record.cells().next() {
        let date = jiff::Timestamp::from_nanosecond(time.nanos().into()).map_err(io::Error::other)?;
        properties.insert("time".into(), format!("{date:.3}").into());
    }
    let geometry = place.map_or("null".into(), |_| {
        format!(r#"{{"type":"Point","coordinates":[{},{}]}}"#, properties["longitude"], properties["latitude"])
    });
    write!(output, r#"{{"type":"Feature","geometry":{geometry},"properties":"#)?;
    serde_json::to_writer(&mut *output, &properties)?;
    output.write_all(b"}")
}

fn add(table: &mut TableWriter<impl Write>, cell: Cell) {
    match cell {
        Cell::Empty => table.text(None),
        Cell::Time(time) => table.value(Some(time)),
        Cell::Count(count) => table.value(Some(count)),
        Cell::Number(number, decimals) => table.number(number, decimals),
        Cell::Text(text) => table.text(text),
        Cell::Names(names) => table.text(names.join(" ").as_str()),
    };
}
