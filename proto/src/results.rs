//! Tracks, events and lone bearings to and from the wire.

use tyto_common::event::Event;
use tyto_common::geo::{Anchor, LatLon};
use tyto_common::time::Time;
use tyto_common::track::{Fix, LoneBearing, Track, TrackStatus};

use crate::reports::narrow;
use crate::v1;

impl v1::Fix {
    /// With its place on the Earth, if the site has an anchor.
    pub fn new(fix: &Fix, anchor: Option<Anchor>) -> Self {
        let Fix { position_m: [x_m, y_m, z_m], var_x_m2, cov_xy_m2, var_y_m2, var_z_m2 } = *fix;
        let place = anchor.map(|anchor| anchor.to_lat_lon(x_m, y_m));
        let place = place.map(|place| v1::Place { latitude: place.latitude_deg, longitude: place.longitude_deg });
        Self { x_m, y_m, z_m, var_x_m2, cov_xy_m2, var_y_m2, var_z_m2, place }
    }

    /// Its place on the Earth, if the server knows that.
    pub fn lat_lon(&self) -> Option<LatLon> {
        self.place.map(|place| LatLon { latitude_deg: place.latitude, longitude_deg: place.longitude })
    }
}

impl From<v1::Fix> for Fix {
    fn from(v1::Fix { x_m, y_m, z_m, var_x_m2, cov_xy_m2, var_y_m2, var_z_m2, .. }: v1::Fix) -> Self {
        Self { position_m: [x_m, y_m, z_m], var_x_m2, cov_xy_m2, var_y_m2, var_z_m2 }
    }
}

impl v1::Track {
    /// The wire form.
    pub fn new(track: &Track, anchor: Option<Anchor>) -> Self {
        let status = match track.status {
            TrackStatus::Started => v1::TrackStatus::Started,
            TrackStatus::Heard => v1::TrackStatus::Heard,
            TrackStatus::Coasting => v1::TrackStatus::Coasting,
            TrackStatus::Ended => v1::TrackStatus::Ended,
        };
        let [vx_mps, vy_mps, vz_mps] = track.velocity_mps;
        Self {
            id: track.id,
            time_ns: track.time.nanos(),
            status: status.into(),
            fix: (status != v1::TrackStatus::Ended).then(|| v1::Fix::new(&track.fix, anchor)),
            vx_mps,
            vy_mps,
            vz_mps,
            existence: track.existence as f32,
            level_db: narrow(track.level_db),
            label: track.label.as_ref().map(Into::into),
        }
    }
}

/// A track that has left a client's filter has ended for that client.
impl From<v1::Track> for Track {
    fn from(track: v1::Track) -> Self {
        Self {
            time: Time::from_nanos(track.time_ns),
            id: track.id,
            status: match track.status() {
                v1::TrackStatus::Started => TrackStatus::Started,
                v1::TrackStatus::Heard | v1::TrackStatus::Unspecified => TrackStatus::Heard,
                v1::TrackStatus::Coasting => TrackStatus::Coasting,
                v1::TrackStatus::Ended | v1::TrackStatus::Left => TrackStatus::Ended,
            },
            fix: track.fix.unwrap_or_default().into(),
            velocity_mps: [track.vx_mps, track.vy_mps, track.vz_mps],
            existence: track.existence.into(),
            level_db: track.level_db.map(f64::from),
            label: track.label.as_ref().map(Into::into),
        }
    }
}

impl v1::Event {
    /// The wire form.
    pub fn new(event: &Event, anchor: Option<Anchor>) -> Self {
        Self {
            id: event.id.to_string(),
            revision: event.revision,
            withdrawn: event.withdrawn,
            time_ns: event.time.nanos(),
            time_sigma_s: event.time_sigma_s,
            fix: Some(v1::Fix::new(&event.fix, anchor)),
            level_db: narrow(event.level_db),
            label: event.label.as_ref().map(Into::into),
            nodes: event.nodes.iter().map(ToString::to_string).collect(),
            cursor: 0,
        }
    }
}

impl From<v1::Event> for Event {
    fn from(event: v1::Event) -> Self {
        Self {
            time: Time::from_nanos(event.time_ns),
            id: event.id.into(),
            revision: event.revision,
            withdrawn: event.withdrawn,
            fix: event.fix.unwrap_or_default().into(),
            time_sigma_s: event.time_sigma_s,
            level_db: event.level_db.map(f64::from),
            label: event.label.as_ref().map(Into::into),
            nodes: event.nodes.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<&LoneBearing> for v1::LoneBearing {
    fn from(bearing: &LoneBearing) -> Self {
        Self {
            node: bearing.node.to_string(),
            time_ns: bearing.time.nanos(),
            compass_deg: bearing.compass_deg as f32,
            sigma_deg: bearing.sigma_deg as f32,
            level_db: narrow(bearing.level_db),
            label: bearing.label.as_ref().map(Into::into),
        }
    }
}
