//! The bytes of a spool's files.
//!
//! A file is the line `tyto spool 1`, and then records: first an [`Origin`], and then reports as they go on the wire.
//! A record is its length in two bytes, its CRC-32 in four, both little-endian, and a protocol buffer.

use prost::Message;
use tyto_proto::v1;

use crate::live::bookmark::Bookmark;
use crate::live::clock::Uptime;

const TITLE: &str = "tyto spool ";
/// Raised whenever the layout or its meaning changes.
const VERSION: u32 = 1;
const HEAD_BYTES: usize = 6;
/// Far above the largest report. It bounds the search for the next record after a damaged one.
const MAX_RECORD_BYTES: usize = 16_000;
/// What a record takes, where a file has no whole one to go by.
const USUAL_RECORD_BYTES: usize = 50;

/// The run of a node that made a file's reports.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Origin {
    #[prost(string, tag = "1")]
    pub(crate) node: String,
    #[prost(fixed64, tag = "2")]
    pub(crate) boot_id: u64,
    #[prost(message, optional, tag = "3")]
    pub(crate) uptime: Option<Uptime>,
    /// Only in a journal.
    #[prost(message, optional, tag = "4")]
    pub(crate) bookmark: Option<Bookmark>,
}

/// What could be read of a file.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Contents {
    /// Without it, no report is of use.
    pub(super) origin: Option<Origin>,
    pub(super) reports: Vec<v1::Report>,
    /// About so many reports were in the damaged parts.
    pub(super) lost: u64,
}

pub(super) fn opening(origin: &Origin) -> Vec<u8> {
    let mut bytes = format!("{TITLE}{VERSION}\n").into_bytes();
    append(&mut bytes, origin);
    bytes
}

pub(super) fn append(bytes: &mut Vec<u8>, message: &impl Message) {
    let body = message.encode_to_vec();
    bytes.extend((body.len() as u16).to_le_bytes());
    bytes.extend(crc32fast::hash(&body).to_le_bytes());
    bytes.extend(body);
}

/// The record that `bytes` start with, and what follows it.
fn record<M: Message + Default>(bytes: &[u8]) -> Option<(M, &[u8])> {
    let ([low, high, sum @ ..], rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
    let length = usize::from(u16::from_le_bytes([*low, *high]));
    // Zeros, which a power cut leaves, would pass for an empty record.
    let (body, rest) = rest.split_at_checked(length).filter(|_| (1..=MAX_RECORD_BYTES).contains(&length))?;
    (crc32fast::hash(body) == u32::from_le_bytes(*sum)).then(|| Some((M::decode(body).ok()?, rest)))?
}

/// Damage costs only the records that it touches. Fails for a format that this program does not know.
pub(super) fn read(bytes: &[u8]) -> Result<Contents, String> {
    let line = bytes.iter().position(|&byte| byte == b'\n').map(|end| (&bytes[..end], &bytes[end + 1..]));
    let titled =
        line.and_then(|(line, rest)| Some((str::from_utf8(line).ok()?.strip_prefix(TITLE)?.parse().ok()?, rest)));
    let opened = match titled {
        Some((VERSION, rest)) => record::<Origin>(rest),
        Some((version, _)) => return Err(format!("it has format {version}, and this program reads {VERSION}")),
        None => None,
    };
    let Some((origin, mut rest)) = opened else {
        return Ok(Contents { lost: (bytes.len() / USUAL_RECORD_BYTES) as u64, ..Contents::default() });
    };
    let (body_bytes, mut reports, mut damaged_bytes) = (rest.len(), Vec::new(), 0);
    while !rest.is_empty() {
        if let Some((report, after)) = record(rest) {
            reports.push(report);
            rest = after;
        } else {
            (rest, damaged_bytes) = (&rest[1..], damaged_bytes + 1);
        }
    }
    let each_bytes = (body_bytes - damaged_bytes).checked_div(reports.len()).unwrap_or(USUAL_RECORD_BYTES);
    let lost = ((damaged_bytes + each_bytes / 2) / each_bytes).max(damaged_bytes.min(1)) as u64;
    Ok(Contents { origin: Some(origin), reports, lost })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tyto_common::report::{Bearing, Content};
    use tyto_common::time::Time;

    use super::*;

    /// Its bytes, its reports, and where the opening and each report end.
    fn file(bearings: &[usize]) -> (Vec<u8>, Vec<v1::Report>, Vec<usize>) {
        let mut bytes = opening(&Origin { node: "gate".into(), boot_id: 7, ..Origin::default() });
        let (mut reports, mut ends) = (Vec::new(), vec![bytes.len()]);
        for (sequence, &count) in (0..).zip(bearings) {
            let report = v1::Report::new(sequence, Time::ZERO, &Content::Bearings(vec![Bearing::default(); count]));
            append(&mut bytes, &report);
            reports.push(report);
            ends.push(bytes.len());
        }
        (bytes, reports, ends)
    }

    #[test]
    fn a_newer_format_is_named() {
        assert_eq!(read(b"tyto spool 2\nanything"), Err("it has format 2, and this program reads 1".into()));
    }

    proptest! {
        #[test]
        fn a_cut_or_damage_costs_only_the_reports_that_it_touches(
            bearings in prop::collection::vec(0..5usize, 1..30),
            place: prop::sample::Index,
            damage in prop_oneof![Just(None), Just(Some(vec![0; 40])), prop::collection::vec(any::<u8>(), 1..40).prop_map(Some)],
        ) {
            let (whole, reports, ends) = file(&bearings);
            prop_assert_eq!(&read(&whole).unwrap().reports, &reports);
            let (mut bytes, place) = (whole.clone(), ends[0] + place.index(whole.len() - ends[0]));
            match &damage {
                Some(damage) => bytes[place..].iter_mut().zip(damage).for_each(|(byte, new)| *byte = *new),
                None => bytes.truncate(place),
            }
            let is_whole = |(_, end): &(_, &[usize])| bytes.get(end[0]..end[1]) == Some(&whole[end[0]..end[1]]);
            let expected = Vec::from_iter(reports.iter().zip(ends.windows(2)).filter(is_whole).map(|it| it.0.clone()));
            let contents = read(&bytes).unwrap();
            prop_assert!(damage.is_none() || (contents.lost > 0) == (expected.len() < reports.len()));
            prop_assert_eq!(contents.reports, expected);
        }

        #[test]
        fn any_bytes_give_no_report(bytes: Vec<u8>, is_titled: bool) {
            let title: &[u8] = if is_titled { b"tyto spool 1\n" } else { b"" };
            prop_assert!(read(&[title, &bytes].concat()).unwrap().reports.is_empty());
        }
    }
}
