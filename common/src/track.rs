//! What the server says about the sources that it follows.

use crate::report::{Label, Name};
use crate::time::Time;

/// Where a track is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackStatus {
    /// Its first update.
    Started,
    /// It is being heard.
    Heard,
    /// Nobody hears it now, and its position is a prediction.
    Coasting,
    /// Its last update. The position means nothing.
    Ended,
}

impl TrackStatus {
    /// The word used in files and in `watch`.
    pub fn as_str(self) -> &'static str {
        match self {
            TrackStatus::Started => "started",
            TrackStatus::Heard => "heard",
            TrackStatus::Coasting => "coasting",
            TrackStatus::Ended => "ended",
        }
    }
}

/// A position in the site's frame, with its covariance.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fix {
    /// East, north and up.
    pub position_m: [f64; 3],
    /// The variance of x.
    pub var_x_m2: f64,
    /// The covariance of x and y.
    pub cov_xy_m2: f64,
    /// The variance of y.
    pub var_y_m2: f64,
    /// The variance of z.
    pub var_z_m2: f64,
}

/// One source at one time.
#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    /// The source's own time, not that at which a node heard it.
    pub time: Time,
    /// Never reused.
    pub id: u64,
    /// Where it is in its life.
    pub status: TrackStatus,
    /// Where the source is.
    pub fix: Fix,
    /// East, north and up.
    pub velocity_mps: [f64; 3],
    /// The probability that there is such a source.
    pub existence: f64,
    /// The source's level at 1 m, on the scale of the nodes' levels, if they send any.
    pub level_db: Option<f64>,
    /// Its likeliest label.
    pub label: Option<Label>,
}

/// A lasting sound that only one node hears, so that it has a direction but no position.
#[derive(Clone, Debug, PartialEq)]
pub struct LoneBearing {
    /// When it was last heard.
    pub time: Time,
    /// Who hears it.
    pub node: Name,
    /// Its compass bearing from the node, clockwise from north.
    pub compass_deg: f64,
    /// The standard deviation of that bearing.
    pub sigma_deg: f64,
    /// Its level at the node.
    pub level_db: Option<f64>,
    /// Its likeliest label.
    pub label: Option<Label>,
}
