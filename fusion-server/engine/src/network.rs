//! The nodes together: where they are, what has been learned of them, and the air between them.

use tyto_common::site::Node;

use crate::filter::Filter;
use crate::hearing::{Air, Angle, View};
use crate::layout::Layout;
use crate::learning::SiteLore;
use crate::notice::Notice;
use crate::sensor::Sensor;
use crate::survey::Survey;

/// A node's bearings are crossed with those of this many others.
const NEIGHBOURS: usize = 8;
/// With no more of them listening than this, every chance of a new source has to be tried.
const FEW_NEIGHBOURS: f32 = 3.0;
/// The spacing of a node that stands alone.
const LONE_SPACING_M: f32 = 50.0;

pub(crate) struct Network {
    pub sensors: Vec<Sensor>,
    pub layout: Layout,
    pub lore: SiteLore,
    pub survey: Survey,
    pub air: Air,
    pub filter: Filter,
    pub notices: Vec<Notice>,
    /// Whether nodes that are listening are kept from the tracker.
    pub is_thinned: bool,
    /// The range at which sources' levels are kept. It lies among the ranges that are heard, so that a
    /// change in the learned spreading hardly moves them.
    pub reference_m: f32,
}

impl Network {
    /// A network with no nodes yet.
    pub(crate) fn new(air: Air, filter: Filter) -> Self {
        Self {
            sensors: Vec::new(),
            layout: Layout::new(std::iter::empty()),
            lore: SiteLore::default(),
            survey: Survey::new(0),
            air,
            filter,
            notices: Vec::new(),
            is_thinned: false,
            reference_m: LONE_SPACING_M,
        }
    }

    /// Replaces the nodes. `moves` gives each old node's new index, if it is still there. The answer gives
    /// it only for those that are unchanged, which keep what was learned of them.
    pub(crate) fn set_nodes(&mut self, nodes: &[&Node], moves: &[Option<usize>]) -> Vec<Option<usize>> {
        let layout = Layout::new(nodes.iter().map(|node| [node.position_m[0], node.position_m[1]]));
        let mut sensors: Vec<_> = nodes.iter().map(|&node| Sensor::new(node.clone())).collect();
        let mut kept = moves.to_vec();
        for (old, kept) in self.sensors.drain(..).zip(&mut kept) {
            let Some(index) = *kept else { continue };
            if old.node == *nodes[index] {
                sensors[index] = old;
            } else {
                (sensors[index].cadence, *kept) = (old.cadence, None);
            }
        }
        for (index, sensor) in sensors.iter_mut().enumerate() {
            let [x_m, y_m, _] = sensor.node.position_m;
            let mut near = layout.nearest([x_m, y_m], NEIGHBOURS + 1, f64::INFINITY);
            near.retain(|&(distance_m2, other)| other != index && distance_m2 > 0.0);
            // The second nearest, so that arrays mounted in pairs do not shrink the scale.
            sensor.spacing_m = near.get(1).or(near.first()).map_or(LONE_SPACING_M, |near| near.0.sqrt() as f32);
            sensor.neighbours = near.iter().map(|near| near.1).collect();
        }
        self.survey.renumber(&kept, nodes.len());
        (self.sensors, self.layout) = (sensors, layout);
        kept
    }

    /// Sets how many times more each node asks of a new source. Among many nodes, some hear a real one clear of the
    /// tracks, while the crossings that mean nothing grow with the square of their number.
    pub(crate) fn count_witnesses(&mut self) {
        for node in 0..self.sensors.len() {
            let witnesses = self.sensors[node].neighbours.iter().filter(|&&other| self.sensors[other].has_a_say());
            self.sensors[node].choosiness = (witnesses.count() as f32 / FEW_NEIGHBOURS).max(1.0).powi(2);
        }
    }

    /// Fits the reference range to the layout. Sources' levels hold only for the old one.
    pub(crate) fn choose_reference(&mut self) {
        let mut spacings_m: Vec<_> = self.sensors.iter().map(|sensor| sensor.spacing_m).collect();
        spacings_m.sort_by(f32::total_cmp);
        self.reference_m = 0.6 * spacings_m.get(spacings_m.len() / 2).unwrap_or(&LONE_SPACING_M);
    }

    /// How a node sees a source whose frame starts at `origin_m`.
    pub(crate) fn view(&self, node: usize, origin_m: [f64; 3], age_s: f32) -> View {
        View {
            node_m: self.sensors[node].offset_m(origin_m),
            age_s,
            air: self.air,
            spreading_db: self.lore.spreading_db(),
            reference_m2: self.reference_m * self.reference_m,
            angle: Angle::Bearing,
        }
    }

    /// How much quieter a source is at this squared range than at the reference range.
    pub(crate) fn loss_db(&self, range_m2: f32) -> f32 {
        self.lore.spreading_db() * (range_m2 / (self.reference_m * self.reference_m)).ln()
    }
}
