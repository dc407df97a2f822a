//! One node as the tracker knows it.

use tyto_common::report::{Bearing, Label};
use tyto_common::site::Node;
use tyto_common::time::Time;

use crate::cadence::Cadence;
use crate::compass::Compass;
use crate::evidence::Ray;
use crate::learning::{NodeLore, SiteLore};
use crate::lone::Lones;
use crate::sharpness::Sharpness;

/// The sigma of a bearing that states none.
const USUAL_SIGMA_DEG: f64 = 3.0;
/// No bearing is taken to be better than this.
const LEAST_SIGMA_DEG: f32 = 0.37;
/// A node's labels are kept for this many of its latest sounds.
const MOST_SOUNDS: usize = 32;

/// A bearing in the site's frame.
#[derive(Clone, Debug)]
pub(crate) struct Heard {
    /// One direction, or the two that a linear array cannot tell apart.
    rays: [Ray; 2],
    sides: usize,
    pub elevation: Option<Ray>,
    pub labels: Vec<Label>,
}

impl Heard {
    pub(crate) fn rays(&self) -> &[Ray] {
        &self.rays[..self.sides]
    }

    pub(crate) fn widen(&mut self, var_rad2: f32) {
        self.rays.iter_mut().for_each(|ray| ray.var_rad2 += var_rad2);
    }
}

pub(crate) struct Sensor {
    pub node: Node,
    /// The usual distance to its neighbours.
    pub spacing_m: f32,
    pub neighbours: Vec<usize>,
    /// See [`crate::network::Network::count_witnesses`].
    pub choosiness: f32,
    pub cadence: Cadence,
    pub compass: Compass,
    pub lore: NodeLore,
    pub lones: Lones,
    /// The bearings of late that no track explains.
    pub spares: Vec<Spare>,
    /// The sources that it may hear in this step, and which of each one's links leads here.
    pub sources: Vec<(usize, usize)>,
    sounds: Vec<(u64, Vec<Label>)>,
    sharpness: Sharpness,
}

/// A direction that may start a track.
#[derive(Clone, Copy)]
pub(crate) struct Spare {
    pub time: Time,
    pub ray: Ray,
    /// Its direction as a unit vector.
    pub along: [f32; 2],
    pub elevation: Option<Ray>,
    /// The probability that no source explains it.
    pub free: f32,
    /// The density of false bearings there.
    pub clutter: f32,
    /// Whether the node has been hearing something there that no track explains.
    pub is_repeated: bool,
    pub tried: bool,
}

impl Sensor {
    pub(crate) fn new(node: Node) -> Self {
        Self {
            node,
            spacing_m: 0.0,
            neighbours: Vec::new(),
            choosiness: 1.0,
            cadence: Cadence::default(),
            compass: Compass::default(),
            lore: NodeLore::default(),
            lones: Lones::default(),
            spares: Vec::new(),
            sources: Vec::new(),
            sounds: Vec::new(),
            sharpness: Sharpness::default(),
        }
    }

    /// Whether its bearings and its silence count.
    pub(crate) fn has_a_say(&self) -> bool {
        self.cadence.is_listening() && !self.compass.is_turned()
    }

    /// Its place as seen from `origin_m`.
    pub(crate) fn offset_m(&self, origin_m: [f64; 3]) -> [f32; 3] {
        [0, 1, 2].map(|axis| (self.node.position_m[axis] - origin_m[axis]) as f32)
    }

    /// Keeps what the node says one of its sounds is, for the bearings that follow.
    pub(crate) fn name_sound(&mut self, sound: u64, mut labels: Vec<Label>) {
        labels.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
        labels.truncate(4);
        self.sounds.retain(|known| known.0 != sound);
        self.sounds.truncate(MOST_SOUNDS - 1);
        self.sounds.insert(0, (sound, labels));
    }

    /// Turns a bearing into the site's frame, and takes out the node's known errors.
    pub(crate) fn place(
        &mut self,
        Bearing { direction, sound }: &Bearing,
        site: &SiteLore,
        heading_error_rad: f32,
    ) -> Heard {
        let heading = self.node.heading.unwrap_or_default();
        let variance = |sigma_deg: Option<f64>| {
            let sigma_deg = sigma_deg.unwrap_or(USUAL_SIGMA_DEG) as f32;
            sigma_deg.max(LEAST_SIGMA_DEG).to_radians().powi(2)
        };
        let (scale, stated_rad2) = (self.lore.sigma_scale(site), variance(direction.sigma_deg));
        let var_rad2 = sound
            .level_db
            .filter(|_| !direction.is_held)
            .map_or(stated_rad2, |level_db| self.sharpness.steadied(stated_rad2, level_db as f32))
            .max(variance(Some(0.0)));
        let ray = Ray {
            angle_rad: heading.site_angle_rad(direction.azimuth) as f32 - heading_error_rad,
            var_rad2: var_rad2 * scale,
            level_db: sound.level_db.map(|level_db| level_db as f32 - self.lore.gain_db()),
        };
        let mirrored = direction.axis.map(|axis| Ray {
            angle_rad: heading.site_angle_rad(direction.azimuth.mirrored(axis)) as f32 - heading_error_rad,
            ..ray
        });
        let elevation = direction.elevation_deg.map(|elevation_deg| Ray {
            angle_rad: elevation_deg.to_radians() as f32,
            var_rad2: variance(direction.elevation_sigma_deg.or(direction.sigma_deg)) * scale,
            level_db: None,
        });
        let named = self.sounds.iter().find(|known| Some(known.0) == sound.id);
        let labels = match (&sound.label, named) {
            (None, Some((_, labels))) => labels.clone(),
            (label, _) => label.iter().cloned().collect(),
        };
        Heard { rays: [ray, mirrored.unwrap_or(ray)], sides: 1 + usize::from(mirrored.is_some()), elevation, labels }
    }
}
