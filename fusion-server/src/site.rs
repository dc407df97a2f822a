//! The site's nodes, as a nodes file and the console together make them. For each value, the later change wins.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tyto_common::angle::Heading;
use tyto_common::report::Name;
use tyto_common::site::{MAX_NODES, Node, Site};

use crate::change::Change;

/// A nodes file whose origin is further than this from the stored one is of another site.
const SAME_SITE_M: f64 = 20_000.0;
/// Degrees turn into metres at least this well.
const PROJECTION_M: f64 = 0.01;

/// A change to one node. What is left out stays as it is.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NodeEdit {
    pub(crate) node: String,
    #[serde(skip_serializing)]
    pub(crate) x_m: Option<f64>,
    #[serde(skip_serializing)]
    pub(crate) y_m: Option<f64>,
    #[serde(skip_serializing)]
    pub(crate) z_m: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) heading_deg: Option<f64>,
    /// A calibration gives it, and an edit ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) heading_sigma_deg: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gain_db: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) clock_offset_s: Option<f64>,
    pub(crate) mirrored: Option<bool>,
}

fn by_name(site: &Site) -> HashMap<&Name, &Node> {
    site.nodes.iter().map(|node| (&node.name, node)).collect()
}

/// The changes that make these edits, or the first reason why one cannot be made.
pub(crate) fn changes_for(site: &Site, edits: &[NodeEdit]) -> Result<Vec<Change>, String> {
    let (mut nodes, mut edited) = (by_name(site), HashMap::new());
    let usual_z_m = site.nodes.iter().map(|node| node.position_m[2]).sum::<f64>() / site.nodes.len().max(1) as f64;
    let mut change_for = |edit: &NodeEdit| {
        let name = Name::from(edit.node.as_str());
        if edited.insert(name.clone(), ()).is_some() {
            return Err("it is named twice".into());
        }
        let mut node = match (nodes.remove(&name), edit.x_m.and(edit.y_m)) {
            (Some(node), _) => node.clone(),
            (None, Some(_)) => Node { name, position_m: [0.0, 0.0, usual_z_m], ..Node::default() },
            (None, None) => return Err("a new node needs x_m and y_m".into()),
        };
        if nodes.len() + edited.len() > MAX_NODES {
            return Err(format!("a site may have at most {MAX_NODES} nodes"));
        }
        for (metres, given) in node.position_m.iter_mut().zip([edit.x_m, edit.y_m, edit.z_m]) {
            *metres = given.unwrap_or(*metres);
        }
        node.heading = edit.heading_deg.map(Heading::from_degrees).or(node.heading);
        let correction = &mut node.correction;
        correction.gain_db = edit.gain_db.unwrap_or(correction.gain_db);
        correction.clock_offset_s = edit.clock_offset_s.unwrap_or(correction.clock_offset_s);
        correction.mirrored = edit.mirrored.unwrap_or(correction.mirrored);
        site.check(&node).map(|()| Change::Node((&node).into()))
    };
    edits.iter().map(|edit| change_for(edit).map_err(|cause| format!("node '{}': {cause}", edit.node))).collect()
}

/// JSON may move a number by its last bit.
fn is_same(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-14 * a.abs()
}

/// The edited node, with the values that the file has changed from `old` to `new`.
fn merged_node(old: &Node, new: &Node, edited: &Node) -> Node {
    let mut node = edited.clone();
    let ([old_x, old_y, old_z], [x_m, y_m, z_m]) = (old.position_m, new.position_m);
    if !is_same(old_x, x_m) || !is_same(old_y, y_m) {
        (node.position_m[0], node.position_m[1]) = (x_m, y_m);
    }
    let [old_deg, new_deg] = [old, new].map(|node| node.heading.map_or(-1.0, Heading::degrees));
    if !is_same(old_deg, new_deg) {
        node.heading = new.heading;
    }
    let (old, new, correction) = (old.correction, new.correction, &mut node.correction);
    for (old, new, value) in [
        (old_z, z_m, &mut node.position_m[2]),
        (old.gain_db, new.gain_db, &mut correction.gain_db),
        (old.clock_offset_s, new.clock_offset_s, &mut correction.clock_offset_s),
    ] {
        if !is_same(old, new) {
            *value = new;
        }
    }
    if old.mirrored != new.mirrored {
        correction.mirrored = new.mirrored;
    }
    node
}

/// Whether they have the same nodes, with the same values.
pub(crate) fn are_alike(one: &Site, other: &Site) -> bool {
    let nodes = by_name(other);
    let is_alike = |node: &Node| nodes.get(&node.name).is_some_and(|other| merged_node(node, other, node) == *node);
    one.nodes.len() == nodes.len() && one.nodes.iter().all(is_alike)
}

/// The nodes file `new`, in the frame of the one before it.
///
/// With only degrees, a file's metres count from its first node. If the frame moved with that, sorting the rows would
/// move the zones, the floor plan and the history.
pub(crate) fn in_frame_of(old: &Site, mut new: Site) -> Site {
    let Some((to, from)) = old.anchor.zip(new.anchor) else { return new };
    let [east_m, north_m] = to.to_site_m(from.place);
    if to == from || from.position_m[..2] != [0.0; 2] || east_m.hypot(north_m) > SAME_SITE_M {
        return new;
    }
    let old_nodes = by_name(old);
    for Node { name, position_m, .. } in &mut new.nodes {
        let [x_m, y_m] = to.to_site_m(from.to_lat_lon(position_m[0], position_m[1]));
        let before_m = old_nodes.get(name).map(|node| [node.position_m[0], node.position_m[1]]);
        let unmoved_m = before_m.filter(|[old_x, old_y]| (old_x - x_m).hypot(old_y - y_m) < PROJECTION_M);
        position_m[..2].copy_from_slice(&unmoved_m.unwrap_or([x_m, y_m]));
    }
    Site { anchor: Some(to), ..new }
}

/// The site as it was `edited` from the nodes file `old`, with what has changed in that file to make it `new`.
pub(crate) fn merged(old: &Site, new: &Site, edited: &Site) -> Site {
    let (old_nodes, new_nodes, edited_nodes) = (by_name(old), by_name(new), by_name(edited));
    // A file that gives both metres and degrees may have moved the frame.
    let in_new_frame = |mut node: Node| {
        if let Some((from, to)) = old.anchor.zip(new.anchor) {
            let [x_m, y_m] = [node.position_m[0], node.position_m[1]];
            let [new_x_m, new_y_m] = to.to_site_m(from.to_lat_lon(x_m, y_m));
            if (new_x_m - x_m).hypot(new_y_m - y_m) > 0.05 {
                (node.position_m[0], node.position_m[1]) = (new_x_m, new_y_m);
            }
        }
        node
    };
    let listed = new.nodes.iter().filter_map(|node| match (old_nodes.get(&node.name), edited_nodes.get(&node.name)) {
        (Some(old), Some(edited)) => Some(merged_node(old, node, edited)),
        // Removed in the console, unless its row has changed since.
        (Some(old), None) => (merged_node(old, node, old) != **old).then(|| node.clone()),
        (None, _) => Some(node.clone()),
    });
    let is_added = |node: &&Node| !old_nodes.contains_key(&node.name) && !new_nodes.contains_key(&node.name);
    let added = edited.nodes.iter().filter(is_added).cloned().map(in_new_frame).filter(|node| new.check(node).is_ok());
    Site { nodes: listed.chain(added).collect(), anchor: new.anchor }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::change::changed;

    fn edited(site: &Site, edits: Value) -> Result<Site, String> {
        Ok(changed(site, &changes_for(site, &serde_json::from_value::<Vec<_>>(edits).unwrap())?))
    }

    fn file(rows: &[(&str, f64)]) -> Site {
        let rows = rows.iter().map(|(node, x_m)| json!({"node": node, "x_m": x_m, "y_m": 0, "z_m": 2}));
        edited(&Site::default(), rows.collect()).unwrap()
    }

    #[test]
    fn the_later_change_of_each_value_wins() {
        let old = file(&[("moved", 1.0), ("removed here", 2.0), ("removed there", 3.0), ("kept", 4.0)]);
        let edits = json!([
            {"node": "moved", "x_m": 10, "heading_deg": 90},
            {"node": "kept", "x_m": 40},
            {"node": "added", "x_m": 50, "y_m": 0},
        ]);
        let site = changed(&edited(&old, edits).unwrap(), &[Change::Removal { node: "removed here".into() }]);
        assert_eq!(merged(&old, &old, &site), site);

        let new = file(&[("moved", 100.0), ("removed here", 2.0), ("kept", 4.0), ("listed", 6.0)]);
        let expected = file(&[("moved", 100.0), ("kept", 40.0), ("listed", 6.0), ("added", 50.0)]);
        let expected = edited(&expected, json!([{"node": "moved", "heading_deg": 90}])).unwrap();
        assert_eq!(merged(&old, &new, &site), expected);
        assert!(are_alike(&expected, &expected) && !are_alike(&expected, &new));
    }

    #[test]
    fn sorting_a_file_of_degrees_keeps_the_frame() {
        let read = |rows: &str| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, format!("node,lat,lon\n{rows}")).unwrap();
            Site::read(file.path()).unwrap()
        };
        let old = read("b,60.001,10.002\na,60,10\n");
        let new = in_frame_of(&old, read("a,60,10\nb,60.001,10.002\n"));
        assert!(new.anchor == old.anchor && are_alike(&new, &old), "{new:?}");
        assert_eq!(in_frame_of(&old, read("a,50,10\n")).nodes[0].position_m, [0.0; 3]);
    }

    #[test]
    fn a_bad_edit_is_named() {
        for (edits, expected) in [
            (json!([{"node": "b", "x_m": 1}]), "node 'b': a new node needs x_m and y_m"),
            (json!([{"node": "a", "gain_db": 1e4}]), "node 'a': gain_db is 10000"),
            (json!([{"node": "b", "x_m": 1e6, "y_m": 0}]), "more than 500 km"),
            (json!([{"node": " ", "x_m": 1, "y_m": 0}]), "name is empty"),
            (json!([{"node": "a"}, {"node": "a"}]), "named twice"),
        ] {
            let cause = edited(&file(&[("a", 0.0)]), edits).unwrap_err();
            assert!(cause.contains(expected), "{cause}");
        }
    }
}
