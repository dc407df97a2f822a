//! What the engine has to tell a site's owner.

use std::fmt;

use tyto_common::report::Name;

/// A change in how far a node is trusted.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// The node's bearings all miss by one angle, and are no longer used.
    Turned {
        /// Which node.
        node: Name,
        /// What to add to its stated heading: positive is clockwise.
        by_deg: f64,
    },
    /// Its bearings agree with the tracks again, and are used.
    Restored {
        /// Which node.
        node: Name,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Notice::Turned { node, by_deg } => write!(
                out,
                "node '{node}' seems to have been turned by {:.0} degrees {}, so its bearings are not used: \
                 turn it back, or correct its heading",
                by_deg.abs(),
                if *by_deg > 0.0 { "clockwise" } else { "anticlockwise" }
            ),
            Notice::Restored { node } => write!(out, "node '{node}' agrees with the others again, and is used"),
        }
    }
}
