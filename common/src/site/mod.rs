//! Where the nodes stand: the nodes file.

mod correction;
mod file;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use crate::angle::Heading;
use crate::geo::{Anchor, LatLon};
use crate::report::{Name, check_name, check_range};
use crate::table::{Column, Row, TableError, TableReader, TableWriter};

pub use correction::{Correction, Corrections};
pub use file::NodesFile;

/// The most nodes in a site.
pub const MAX_NODES: usize = 100_000;
/// What a nodes file's header must name.
const REQUIRED: [&str; 2] = ["node", "x_m or latitude"];
/// Far enough for any map projection's coordinates.
const MAX_COORDINATE_M: f64 = 1e8;
/// No site is smaller than this, and most are in degrees of latitude and longitude.
const LEAST_SPAN_M: f64 = 0.05;
/// No node stands further than this from the first.
const MAX_SPAN_M: f64 = 500_000.0;
/// How far a node's metres may be from its latitude and longitude, plus a share of its distance.
const AGREEMENT: (f64, f64) = (10.0, 0.06);

/// One node's place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The name that it reports under.
    pub name: Name,
    /// East, north and up.
    pub position_m: [f64; 3],
    /// Until it has one, its bearings cannot be used.
    pub heading: Option<Heading>,
    /// What is known to be wrong with its reports.
    pub correction: Correction,
}

/// All the nodes, in one frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    /// In the order of the file. Names are unique.
    pub nodes: Vec<Node>,
    /// The first node's place on the Earth, if the file gives it.
    pub anchor: Option<Anchor>,
}

fn pair(row: Row, [first, second]: [Column; 2]) -> Result<Option<[f64; 2]>, TableError> {
    if row.number(first)?.is_none() && row.number(second)?.is_none() {
        return Ok(None);
    }
    Ok(Some([row.required(first, Row::number)?, row.required(second, Row::number)?]))
}

fn place(row: Row, columns: [Column; 2]) -> Result<Option<LatLon>, TableError> {
    let Some([latitude_deg, longitude_deg]) = pair(row, columns)? else { return Ok(None) };
    if latitude_deg.abs() > 90.0 || !(-180.0..=360.0).contains(&longitude_deg) {
        return Err(row.error(format!("latitude {latitude_deg}, longitude {longitude_deg} is no place on Earth")));
    }
    Ok(Some(LatLon { latitude_deg, longitude_deg }))
}

fn check_position(position_m: [f64; 3]) -> Result<(), String> {
    let check = |(name, metres)| check_range(name, Some(metres), -MAX_COORDINATE_M..=MAX_COORDINATE_M);
    ["x_m", "y_m", "z_m"].into_iter().zip(position_m).try_for_each(check)
}

impl Site {
    /// Reads a nodes file.
    pub fn read(path: &Path) -> Result<Self, TableError> {
        NodesFile::read(path).map(|file| file.site)
    }

    /// With only latitudes and longitudes, the first node is at x = 0, y = 0.
    fn from_table(
        mut table: TableReader,
        mut each_row: impl FnMut(Row) -> Result<(), TableError>,
    ) -> Result<Self, TableError> {
        let (name, heading) = (table.column("node")?, table.column("heading_deg")?);
        let metres = [table.column("x_m")?, table.column("y_m")?];
        let degrees = [table.column("latitude")?, table.column("longitude")?];
        let (z, altitude) = (table.column("z_m")?, table.column("altitude_m")?);
        if ![metres, degrees].iter().any(|columns| columns.iter().all(|column| column.is_present())) {
            return Err(table.error("the header needs x_m and y_m, or latitude and longitude"));
        }
        let correction = Correction::columns(&table)?;
        let mut site = Site::default();
        let (mut names, mut heights_m, mut origin_is_given) = (HashSet::new(), Vec::new(), false);
        while let Some(row) = table.next_row()? {
            let name = row.required(name, Row::name)?;
            if site.nodes.len() == MAX_NODES {
                return Err(row.error(format!("a site may have at most {MAX_NODES} nodes")));
            }
            if !names.insert(name.clone()) {
                return Err(row.error(format!("node '{name}' is listed twice")));
            }
            let (given_m, place) = (pair(row, metres)?, place(row, degrees)?);
            let z_m = row.number(z)?.or(row.number(altitude)?);
            if site.nodes.is_empty() {
                let [x_m, y_m] = given_m.unwrap_or_default();
                origin_is_given = given_m.is_some();
                site.anchor = place.map(|place| Anchor { place, position_m: [x_m, y_m, z_m.unwrap_or(0.0)] });
            }
            let [x_m, y_m] = site
                .locate(given_m.filter(|_| origin_is_given), place)
                .map_err(|cause| row.error(format!("node '{name}' {cause}")))?;
            check_position([x_m, y_m, z_m.unwrap_or(0.0)]).map_err(|cause| row.error(cause))?;
            heights_m.push(z_m);
            let heading = row.number(heading)?.map(Heading::from_degrees);
            site.nodes.push(Node {
                name,
                position_m: [x_m, y_m, 0.0],
                heading,
                correction: Correction::read(row, correction)?,
            });
            each_row(row)?;
        }
        if site.nodes.is_empty() {
            return Err(table.error("no node is listed"));
        }
        if site.has_degrees_for_metres() {
            return Err(table.error(format!(
                "all the nodes are within {LEAST_SPAN_M} m of the first; if x and y are degrees, name them longitude and latitude"
            )));
        }
        site.set_heights(&heights_m);
        Ok(site)
    }

    /// As when a GIS has named the longitudes X and the latitudes Y.
    fn has_degrees_for_metres(&self) -> bool {
        let [first, rest @ ..] = &self.nodes[..] else { return false };
        let [x_m, y_m, _] = first.position_m;
        let span_m =
            rest.iter().map(|node| (node.position_m[0] - x_m).hypot(node.position_m[1] - y_m)).fold(0.0, f64::max);
        self.anchor.is_none() && x_m.hypot(y_m) > 1.0 && span_m > 0.0 && span_m < LEAST_SPAN_M
    }

    /// The next node's x and y, from whichever of the two it has.
    fn locate(&self, given_m: Option<[f64; 2]>, place: Option<LatLon>) -> Result<[f64; 2], &'static str> {
        let derived_m = self.anchor.zip(place).map(|(anchor, place)| anchor.to_site_m(place));
        let [x_m, y_m] = given_m.or(derived_m).ok_or("has no position of the kind that the first node has")?;
        let span_m =
            self.nodes.first().map_or(0.0, |first| (x_m - first.position_m[0]).hypot(y_m - first.position_m[1]));
        if span_m > MAX_SPAN_M {
            return Err("is more than 500 km from the first node");
        }
        if derived_m.is_some_and(|[x, y]| (x - x_m).hypot(y - y_m) > AGREEMENT.0 + AGREEMENT.1 * span_m) {
            return Err("has an x_m and y_m that disagree with its latitude and longitude");
        }
        Ok([x_m, y_m])
    }

    /// Names the first value of a node that a nodes file could not hold, where the node is to join this site.
    pub fn check(&self, node: &Node) -> Result<(), String> {
        let [x_m, y_m, _] = node.position_m;
        check_name("node", &node.name)?;
        check_position(node.position_m)?;
        self.locate(Some([x_m, y_m]), None).map_err(|cause| format!("it {cause}"))?;
        node.correction.check()
    }

    /// A node of unknown height gets the mean of the known ones.
    fn set_heights(&mut self, heights_m: &[Option<f64>]) {
        let known_m = heights_m.iter().flatten();
        let mean_m = known_m.clone().sum::<f64>() / known_m.count().max(1) as f64;
        for (node, z_m) in self.nodes.iter_mut().zip(heights_m) {
            node.position_m[2] = z_m.unwrap_or(mean_m);
        }
    }

    /// Writes a nodes file, with latitudes and longitudes if the site has an anchor, and faults if any are known.
    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let has_faults = self.nodes.iter().any(|node| node.correction != Correction::default());
        let mut header = vec!["node", "x_m", "y_m", "z_m", "heading_deg"];
        header.extend(self.anchor.iter().flat_map(|_| ["latitude", "longitude"]));
        header.extend(["gain_db", "clock_offset_s", "mirrored"].into_iter().filter(|_| has_faults));
        let mut table = TableWriter::new(output, &header)?;
        for Node { name, position_m: [x_m, y_m, z_m], heading, correction } in &self.nodes {
            table.text(&**name).number(*x_m, 4).number(*y_m, 4).number(*z_m, 4);
            table.number(heading.map(Heading::degrees), 3);
            if let Some(place) = self.anchor.map(|anchor| anchor.to_lat_lon(*x_m, *y_m)) {
                table.number(place.latitude_deg, 9).number(place.longitude_deg, 9);
            }
            if has_faults {
                table.number(correction.gain_db, 2).number(correction.clock_offset_s, 9);
                table.text(if correction.mirrored { "yes" } else { "no" });
            }
            table.end_row()?;
        }
        table.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: impl Into<Vec<u8>>) -> Result<Site, String> {
        TableReader::new("nodes.csv", io::Cursor::new(text.into()), &REQUIRED)
            .and_then(|table| Site::from_table(table, |_| Ok(())))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn degrees_become_metres_from_the_first_node_and_are_written_back() {
        let site = read("Node;Lat;Lon;Alt;Heading\na;45,0;7,0;300;10\nb;45,001;7,0;;\n").unwrap();
        let [x_m, y_m, z_m] = site.nodes[1].position_m;
        assert!(x_m.abs() < 1e-6 && (y_m - 111.14).abs() < 0.01 && z_m == 300.0, "{site:?}");
        assert_eq!(site.nodes[1].heading, None);

        let mut written = Vec::new();
        site.write(&mut written).unwrap();
        let again = read(written).unwrap();
        assert!((again.nodes[1].position_m[1] - y_m).abs() < 1e-3 && again.anchor.is_some());
    }

    #[test]
    fn a_survey_sheet_gives_its_heights_and_composed_names() {
        let site = read("Name,Forest\n\nName,Lat,Lon,Elevation\nTu\u{308}r\u{a0}1,45,7,312 m\n").unwrap();
        assert_eq!((&*site.nodes[0].name, site.nodes[0].position_m[2]), ("T\u{fc}r 1", 312.0));
    }

    #[test]
    fn reading_stops_at_the_first_node_too_many() {
        let rows: String = (0..MAX_NODES + 5).map(|index| format!("{index},0,0\n")).collect();
        let error = read(format!("node,x_m,y_m\n{rows}")).unwrap_err();
        assert!(error.contains("line 100002: a site may have at most 100000 nodes"), "{error}");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("node,x_m,y_m\na,0,0\na,1,1\n", "line 3: node 'a' is listed twice"),
            ("node,x_m,y_m\na,0,\n", "line 2: y_m is empty"),
            ("node,lat,lon\na,120,45\n", "no place on Earth"),
            ("node,lat,lon\na,45,7\nb,7,45\n", "more than 500 km"),
            ("node,x_m,y_m,lat,lon\na,0,0,45,7\nb,100,0,45.001,7\n", "disagree"),
            ("node,east,north\na,0,0\n", "a column named x_m or latitude"),
            ("node,x,north\na,0,0\n", "needs x_m and y_m"),
            ("name,X,Y\na,7.25,45.5\nb,7.2504,45.5\n", "name them longitude and latitude"),
            ("node,x_m,y_m,z_m\na,0,0,1e9\n", "line 2: z_m is 1000000000, outside"),
            ("node,x_m,y_m,mirrored\na,0,0,perhaps\n", "line 2: mirrored is 'perhaps'"),
            ("node,x_m,y_m,gain_db\na,0,0,1e9\n", "line 2: gain_db is"),
            ("node,x_m,y_m\n", "no node is listed"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
