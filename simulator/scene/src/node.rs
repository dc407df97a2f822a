//! A node as it really is, with the faults that its owner does not know of.

use std::sync::Arc;

use tyto_common::angle::Heading;
use tyto_common::array::Array;
use tyto_common::report::Name;

use crate::Vector;
use crate::random::{Purpose, between, normal, stream};
use crate::spec::{GridSpec, NodeSpec, SceneSpec};
use crate::values::NodeName;

/// How a node's clock differs from the true time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// How far ahead it is at time zero.
    pub offset_s: f64,
    /// How much it gains.
    pub drift_ppm: f64,
    /// The true time at which it jumps.
    pub step_at_s: f64,
    /// How far ahead it jumps.
    pub step_by_s: f64,
}

impl Clock {
    /// Its seconds in a true second.
    pub(crate) fn pace(&self) -> f64 {
        1.0 + self.drift_ppm * 1e-6
    }

    pub(crate) fn reading_s(&self, true_s: f64) -> f64 {
        true_s * self.pace() + self.offset_s + if true_s >= self.step_at_s { self.step_by_s } else { 0.0 }
    }

    /// The inverse of [`Self::reading_s`]. In a recording, a step ahead repeats some sound and a step back loses some.
    pub(crate) fn true_s(&self, reading_s: f64) -> f64 {
        let unstepped_s = (reading_s - self.offset_s) / self.pace();
        unstepped_s - if unstepped_s >= self.step_at_s { self.step_by_s / self.pace() } else { 0.0 }
    }
}

/// One node of a [`crate::World`].
#[derive(Clone, Debug)]
pub struct Node {
    /// Safe as the name of a file.
    pub name: Name,
    /// Its microphones, on channels 1 and up.
    pub array: Arc<Array>,
    /// Where it really points. [`crate::World::site`] has what its owner believes.
    pub true_heading: Heading,
    /// How much too loud it hears.
    pub gain_db: f64,
    /// What stamps its samples and reports.
    pub clock: Clock,
    pub(crate) position_m: Vector,
    pub(crate) believed_heading: Heading,
    offline_s: Vec<[f64; 2]>,
}

impl Node {
    pub(crate) fn is_offline(&self, true_s: f64) -> bool {
        self.offline_s.iter().any(|&[from_s, to_s]| (from_s..to_s).contains(&true_s))
    }

    /// The array's +x, +y and +z axes in the site.
    pub(crate) fn axes(&self) -> nalgebra::Matrix3<f64> {
        let (east, north) = self.true_heading.degrees().to_radians().sin_cos();
        nalgebra::Matrix3::from_columns(&[Vector::new(east, north, 0.0), Vector::new(-north, east, 0.0), Vector::z()])
    }

    /// Each microphone's place in the site, from the node's own.
    pub(crate) fn microphone_offsets_m(&self) -> Vec<Vector> {
        self.array.microphones().iter().map(|microphone| self.axes() * Vector::from(microphone.position_m)).collect()
    }
}

pub(crate) fn node_name(given: Option<&NodeName>, index: usize) -> Name {
    given.map_or_else(|| format!("n{}", index + 1).into(), |name| name.0.clone())
}

pub(crate) fn grid_columns(grid: &GridSpec) -> u32 {
    f64::from(grid.nodes.0).sqrt().ceil() as u32
}

/// The listed nodes, and then those of the grid.
pub(crate) fn place_nodes(scene: &SceneSpec, seed: u64) -> Vec<Node> {
    let listed = scene.node.iter().map(|part| part.get_ref());
    let mut places: Vec<_> = listed.filter_map(|spec| Some((spec, spec.position_m?.0))).collect();
    let plain = NodeSpec::default();
    if let Some(grid) = scene.grid.as_ref().map(|part| part.get_ref()) {
        let (columns, mut random) = (grid_columns(grid), stream(seed, Purpose::Placing, 0));
        places.extend((0..grid.nodes.0).map(|cell| {
            let [x_m, y_m] = [cell % columns, cell / columns]
                .map(|line| f64::from(line) * grid.spacing_m.0 + between(&mut random, [-1.0, 1.0]) * grid.jitter_m.0);
            (&plain, Vector::new(x_m, y_m, grid.height_m.0))
        }));
    }
    let (usual_array, faults) = (Arc::new(scene.array.0.clone()), &scene.faults);
    let node = |(index, (spec, position_m)): (usize, (&NodeSpec, Vector))| {
        let random = &mut stream(seed, Purpose::Node, index);
        let any_heading_deg = between(random, [0.0, 360.0]).round();
        let heading_deg = spec.heading_deg.map_or(any_heading_deg, |heading| heading.0);
        let error_deg = spec.heading_error_deg.0 + normal(random, faults.heading_sigma_deg.0);
        Node {
            name: node_name(spec.name.as_ref(), index),
            array: spec.array.as_ref().map_or_else(|| usual_array.clone(), |layout| Arc::new(layout.0.clone())),
            true_heading: Heading::from_degrees(heading_deg + error_deg),
            gain_db: spec.gain_db.0 + normal(random, faults.gain_sigma_db.0),
            clock: Clock {
                offset_s: spec.clock_offset_s.0 + normal(random, faults.clock_sigma_s.0),
                drift_ppm: spec.clock_drift_ppm.0 + normal(random, faults.drift_sigma_ppm.0),
                step_at_s: spec.clock_step.at_s.0,
                step_by_s: spec.clock_step.by_s.0,
            },
            position_m,
            believed_heading: Heading::from_degrees(heading_deg),
            offline_s: spec.offline_s.iter().map(|period| period.0).collect(),
        }
    };
    places.into_iter().enumerate().map(node).collect()
}
