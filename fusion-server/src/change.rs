//! What a server is told besides reports. The history keeps each change, so that a replay can make it again.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tyto_common::angle::Heading;
use tyto_common::geo::{Anchor, LatLon};
use tyto_common::report::Name;
use tyto_common::site::{Correction, Node, Site};

use crate::weather::StatedAir;

/// It holds from a step on, for that step's reports too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub(crate) enum Change {
    /// The server starts, with no nodes yet.
    Start {
        first_id: u64,
        anchor: Option<AnchorRow>,
    },
    /// A node is added or replaced.
    Node(NodeRow),
    Removal {
        node: String,
    },
    Air(StatedAir),
    /// The first step that the server is not known to have reached.
    Stop,
}

/// An [`Anchor`] in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AnchorRow {
    latitude: f64,
    longitude: f64,
    x_m: f64,
    y_m: f64,
    z_m: f64,
}

impl From<Anchor> for AnchorRow {
    fn from(Anchor { place, position_m: [x_m, y_m, z_m] }: Anchor) -> Self {
        Self { latitude: place.latitude_deg, longitude: place.longitude_deg, x_m, y_m, z_m }
    }
}

impl From<AnchorRow> for Anchor {
    fn from(AnchorRow { latitude, longitude, x_m, y_m, z_m }: AnchorRow) -> Self {
        Self { place: LatLon { latitude_deg: latitude, longitude_deg: longitude }, position_m: [x_m, y_m, z_m] }
    }
}

/// A [`Node`] in JSON, with the nodes file's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRow {
    node: String,
    x_m: f64,
    y_m: f64,
    z_m: f64,
    heading_deg: Option<f64>,
    gain_db: f64,
    clock_offset_s: f64,
    mirrored: bool,
}

impl From<&Node> for NodeRow {
    fn from(Node { name, position_m, heading, correction }: &Node) -> Self {
        let ([x_m, y_m, z_m], Correction { gain_db, clock_offset_s, mirrored }) = (*position_m, *correction);
        let (node, heading_deg) = (name.to_string(), heading.map(Heading::degrees));
        Self { node, x_m, y_m, z_m, heading_deg, gain_db, clock_offset_s, mirrored }
    }
}

impl From<&NodeRow> for Node {
    fn from(row: &NodeRow) -> Self {
        let NodeRow { x_m, y_m, z_m, gain_db, clock_offset_s, mirrored, .. } = *row;
        Self {
            name: row.node.as_str().into(),
            position_m: [x_m, y_m, z_m],
            heading: row.heading_deg.map(Heading::from_degrees),
            correction: Correction { gain_db, clock_offset_s, mirrored },
        }
    }
}

/// A [`Site`] in JSON.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SiteRows {
    anchor: Option<AnchorRow>,
    nodes: Vec<NodeRow>,
}

impl From<&Site> for SiteRows {
    fn from(site: &Site) -> Self {
        Self { anchor: site.anchor.map(Into::into), nodes: site.nodes.iter().map(Into::into).collect() }
    }
}

impl From<SiteRows> for Site {
    fn from(rows: SiteRows) -> Self {
        Self { anchor: rows.anchor.map(Into::into), nodes: rows.nodes.iter().map(Into::into).collect() }
    }
}

impl Change {
    /// Reads the `setup` cell of an export.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let change =
            serde_json::from_str(text).map_err(|error| format!("setup is not as a server writes it: {error}"))?;
        match &change {
            Self::Node(row) => Site::default().check(&row.into())?,
            Self::Air(stated) => drop(stated.checked()?),
            Self::Start { .. } | Self::Removal { .. } | Self::Stop => {}
        }
        Ok(change)
    }

    pub(crate) fn alters_site(&self) -> bool {
        matches!(self, Self::Start { .. } | Self::Node(_) | Self::Removal { .. })
    }
}

/// The site after these changes. Nodes keep their order, and new ones come last.
pub(crate) fn changed<'a>(site: &Site, changes: impl IntoIterator<Item = &'a Change>) -> Site {
    let (mut anchor, mut nodes) = (site.anchor, Vec::from_iter(site.nodes.iter().cloned().map(Some)));
    let mut places: HashMap<Name, usize> = site.nodes.iter().map(|node| node.name.clone()).zip(0..).collect();
    for change in changes {
        match change {
            Change::Start { anchor: new, .. } => {
                (anchor, nodes, places) = (new.map(Into::into), vec![], HashMap::new())
            }
            Change::Node(row) => {
                let node = Node::from(row);
                let place = *places.entry(node.name.clone()).or_insert_with(|| {
                    nodes.push(None);
                    nodes.len() - 1
                });
                nodes[place] = Some(node);
            }
            Change::Removal { node } => places.remove(node.as_str()).into_iter().for_each(|place| nodes[place] = None),
            Change::Air(_) | Change::Stop => {}
        }
    }
    Site { nodes: nodes.into_iter().flatten().collect(), anchor }
}
