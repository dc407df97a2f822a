//! What the rules say of an incident.

use tyto_common::report::{Label, Name};
use tyto_common::time::Time;
use tyto_common::track::Fix;

use crate::sources::SourceId;
use crate::zone::{compass_deg, distance_m, flat};

/// The most nodes that an alert names.
pub(crate) const MAX_EVIDENCE: usize = 32;
const WINDS: [&str; 8] = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"];

/// One incident that met a rule. It comes again, under the same id, whenever it has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Alert {
    /// Never reused.
    pub id: u64,
    /// The name of the rule.
    pub rule: String,
    /// The rule's zone.
    pub zone: Option<String>,
    /// What happened and where, in one line for a person.
    pub message: String,
    /// When it began.
    pub first: Time,
    /// When it was last heard.
    pub last: Time,
    /// It is not over yet.
    pub ongoing: bool,
    /// It was long over when its reports came.
    pub late: bool,
    /// The one event that raised it is withdrawn, or lies outside the zone after all.
    pub withdrawn: bool,
    /// What it was taken for.
    pub label: Option<Label>,
    /// Its highest level: at 1 m if it has a position, and else at the node.
    pub level_db: Option<f64>,
    /// Where it was last placed, and by what.
    pub place: Option<(SourceId, Fix)>,
    /// Which nodes heard what, the most telling first.
    pub evidence: Vec<Evidence>,
}

/// What one node heard of an incident.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// Who heard it.
    pub node: Name,
    /// Where that node stood, if it was placed.
    pub position_m: Option<[f64; 3]>,
    /// From the node, clockwise from north. A linear array gives two.
    pub compasses_deg: [Option<f64>; 2],
    /// The direction in the node's own frame.
    pub azimuth_deg: Option<f64>,
    /// The level at the node.
    pub level_db: Option<f64>,
    /// What the node took it for.
    pub label: Option<Label>,
}

fn wind(compass_deg: f64) -> &'static str {
    WINDS[(compass_deg / 45.0).round() as usize % WINDS.len()]
}

impl Alert {
    /// The message of a sound.
    pub(crate) fn describe(&self) -> String {
        let late = if self.late { "reported late: " } else { "" };
        let what = self.label.as_ref().map_or("sound", |label| &label.name);
        let zone = self.zone.as_ref().map(|zone| format!(" in {zone}")).unwrap_or_default();
        format!("{late}{what}{zone}, {}", self.whereabouts().unwrap_or_default())
    }

    fn whereabouts(&self) -> Option<String> {
        if let Some((_, fix)) = &self.place {
            let here = flat(fix.position_m);
            let nodes = self.evidence.iter().filter_map(|evidence| Some((&evidence.node, flat(evidence.position_m?))));
            let (name, node) = nodes.min_by(|a, b| distance_m(a.1, here).total_cmp(&distance_m(b.1, here)))?;
            return Some(format!("{:.0} m {} of {name}", distance_m(node, here), wind(compass_deg(node, here))));
        }
        let first = self.evidence.first()?;
        let sides = first.compasses_deg.iter().flatten().map(|&degrees| format!("{} ({degrees:.0}°)", wind(degrees)));
        let direction = match (first.compasses_deg, first.azimuth_deg) {
            ([Some(_), _], _) => format!(" to its {}", Vec::from_iter(sides).join(" or ")),
            (_, Some(azimuth_deg)) => format!(" at {azimuth_deg:.0}° counter-clockwise on its array"),
            _ => String::new(),
        };
        let others = match self.evidence.len() - 1 {
            0 => String::new(),
            1 => format!(", and by {}", self.evidence[1].node),
            more => format!(", and by {more} more nodes"),
        };
        Some(format!("heard by {}{direction}{others}", first.node))
    }
}

/// Where alerts get their ids, and gather until they are taken.
pub(crate) struct Outbox {
    pub next_id: u64,
    pub alerts: Vec<Alert>,
}

impl Outbox {
    pub(crate) fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }
}
