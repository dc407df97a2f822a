//! Finds a table's header, separator and decimal mark from its first lines.

/// Other names under which people keep Tyto's columns.
const ALIASES: [(&str, &str); 30] = [
    ("lat", "latitude"),
    ("latitude_deg", "latitude"),
    ("lon", "longitude"),
    ("lng", "longitude"),
    ("long", "longitude"),
    ("longitude_deg", "longitude"),
    ("alt", "altitude_m"),
    ("altitude", "altitude_m"),
    ("ele", "altitude_m"),
    ("elevation", "altitude_m"),
    ("elevation_m", "altitude_m"),
    ("name", "node"),
    ("x", "x_m"),
    ("y", "y_m"),
    ("z", "z_m"),
    ("heading", "heading_deg"),
    ("time", "time_s"),
    ("timestamp", "time_s"),
    ("azimuth", "azimuth_deg"),
    ("elevation", "elevation_deg"),
    ("sigma", "sigma_deg"),
    ("axis", "axis_deg"),
    ("level", "level_db"),
    ("time_sigma", "time_sigma_s"),
    ("start", "start_s"),
    ("from_s", "start_s"),
    ("begin_time_s", "start_s"),
    ("end", "end_s"),
    ("to_s", "end_s"),
    ("end_time_s", "end_s"),
];

/// A header cell in lower case, with one underscore for each gap: `X (m)` is `x_m`.
pub(super) fn plain_name(cell: &str) -> String {
    let lower = cell.to_lowercase();
    let words = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}

/// The places of the columns called `name`, or, if there are none, of those with an alias of it.
pub(super) fn find(header: &[String], name: &str) -> Vec<usize> {
    let places = |matches: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..header.len()).filter(|&place| matches(&header[place])).collect()
    };
    let exact = places(&|cell| cell == name);
    if exact.is_empty() { places(&|cell| ALIASES.contains(&(cell, name))) } else { exact }
}

/// Whether the number's one mark could as well separate thousands, as in `1,234`.
pub(super) fn could_be_thousands(number: &str, mark: char) -> bool {
    number.trim_start_matches(['-', '+']).split_once(mark).is_some_and(|(whole, fraction)| {
        (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && fraction.len() == 3
            && fraction.bytes().all(|byte| byte.is_ascii_digit())
    })
}

/// A number without its thousands marks, where they can be nothing else: `1,234.5`, `1.234,5` or `1 234`.
pub(super) fn ungrouped(number: &str) -> Option<String> {
    let mark = number.chars().find(|mark| ",.' \u{a0}\u{202f}".contains(*mark))?;
    let decimal_at = number.find(|c| c != mark && ",.".contains(c));
    let (whole, fraction) = number.split_at(decimal_at.unwrap_or(number.len()));
    let (first, rest) = whole.trim_start_matches(['-', '+', '−']).split_once(mark)?;
    let is_grouped = (1..=3).contains(&first.len()) && rest.split(mark).all(|group| group.len() == 3);
    (is_grouped && (decimal_at.is_some() || !",.".contains(mark)))
        .then(|| with_point(&(whole.replace(mark, "") + fraction)))
}

/// A cell without the unit that its column's name ends in: `1.5 m` under `x_m` is `1.5`.
pub(super) fn without_unit<'a>(cell: &'a str, column: &str) -> &'a str {
    let number = cell.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let is_unit = |unit: &str| column.rsplit_once('_').is_some_and(|(_, own)| own.eq_ignore_ascii_case(unit));
    if number.len() < cell.len() && is_unit(&cell[number.len()..]) { number.trim_end() } else { cell }
}

/// A number as Rust reads it: a decimal point, a plain minus and no degree sign.
pub(super) fn with_point(number: &str) -> String {
    number.replace(',', ".").replace('−', "-").replace('°', "")
}

/// How one file is laid out.
pub(super) struct Dialect {
    pub(super) separator: u8,
    /// The header's place in the text; what comes before is a title.
    pub(super) header_offset: usize,
    pub(super) lines_before_header: u64,
    pub(super) header: Vec<String>,
}

pub(super) fn csv_reader<R: std::io::Read>(separator: u8, input: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(input)
}

impl Dialect {
    /// The header is the first line that names every `required` column, or one of those in `this or that`.
    pub(super) fn of(head: &[u8], required: &[&str]) -> Result<Self, String> {
        let mut fewest_missing = required.to_vec();
        let mut header_offset = 0;
        for line in head.split_inclusive(|&byte| byte == b'\n' || byte == b'\r') {
            for separator in b",;\t|".iter().copied().filter(|separator| line.contains(separator)) {
                let record = csv_reader(separator, line).into_byte_records().flatten().next().unwrap_or_default();
                let header: Vec<_> = record.iter().map(|cell| plain_name(&String::from_utf8_lossy(cell))).collect();
                let lacks = |names: &&str| names.split(" or ").all(|name| find(&header, name).is_empty());
                let missing: Vec<_> = required.iter().copied().filter(lacks).collect();
                if missing.is_empty() && header.len() > 1 {
                    let lines_before_header =
                        head[..header_offset].iter().filter(|&&byte| byte == b'\n').count() as u64;
                    return Ok(Self { separator, header_offset, lines_before_header, header });
                }
                if !missing.is_empty() && missing.len() < fewest_missing.len() {
                    fewest_missing = missing;
                }
            }
            header_offset += line.len();
        }
        if head.trim_ascii().is_empty() {
            return Err(format!("the file is empty; it needs a header with {}", required.join(", ")));
        }
        Err(format!("found no header line with a column named {}", fewest_missing.join(" and one named ")))
    }

    /// The decimal mark, if the numbers in `head` show one and only one.
    pub(super) fn decimal_mark(&self, head: &[u8]) -> Option<char> {
        let (mut points, mut commas) = (false, false);
        for record in csv_reader(self.separator, &head[self.header_offset..]).into_records().flatten() {
            for cell in record.iter().map(str::trim) {
                let shows = |mark| cell.contains(mark) && !could_be_thousands(cell, mark);
                points = points || shows('.') && cell.parse::<f64>().is_ok();
                commas = commas || shows(',') && with_point(cell).parse::<f64>().is_ok();
            }
        }
        match (points, commas) {
            (true, false) => Some('.'),
            (false, true) => Some(','),
            _ => None,
        }
    }
}
