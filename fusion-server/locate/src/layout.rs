//! The site as the search needs it: each node's neighbours, its mirror images, and where sources may lie.

use nalgebra::Matrix3;
use rstar::RTree;
use rstar::primitives::GeomWithData;
use tyto_common::angle::Heading;
use tyto_common::report::Name;
use tyto_common::site::Node;

use crate::Point;
use crate::wall::Wall;

/// One sound is placed by at most this many nodes, which keeps its cost flat on a site of any size.
const NEIGHBOURS: usize = 32;
/// The echoes of only this many of a node's nearest walls are used.
const WALLS_PER_NODE: usize = 4;
/// The spacing at a node is the distance to its third neighbour, so that two nodes on one pole do not set it.
const SPACING_RANK: usize = 3;
/// A site of one node, or of nodes in one place, still needs a scale.
const MIN_SPACING_M: f64 = 0.01;
/// Sources are about this far above or below the nodes: a share of the spacing, up to the height of a tree.
const HEIGHT_SIGMA: (f64, f64) = (0.25, 10.0);
/// Sensors on a solid whose spread along an axis is under this share of the widest have none along it.
const FLAT_SHARE: f64 = 0.02;
/// In spacings: the thickness of a plate or a beam, and a width so great that it pulls on no fit.
const THIN: f64 = 0.003;
const UNBOUNDED: f64 = 100.0;

/// Where a node hears from: its own place, or its image in a wall.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ear {
    pub node: usize,
    pub position_m: Point,
    pub node_m: Point,
    pub spacing_m: f64,
    pub wall: Option<Wall>,
}

impl Ear {
    pub(crate) fn hears(&self, source_m: &Point) -> bool {
        self.wall.is_none_or(|wall| wall.reflects(source_m, &self.node_m))
    }
}

pub(crate) struct Station {
    pub name: Name,
    pub heading: Option<Heading>,
    /// The direct one first.
    pub ears: Vec<Ear>,
    /// Nearest first, itself among them.
    pub neighbours: Vec<usize>,
}

/// Where a source may lie, before any onset is considered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ground {
    pub origin_m: Point,
    /// Unit columns. Along the first `free_axes` a source may be anywhere.
    pub axes: Matrix3<f64>,
    pub free_axes: usize,
    pub sigma_m: Point,
    pub spacing_m: f64,
}

#[derive(Default)]
pub(crate) struct Layout {
    pub stations: Vec<Station>,
    /// The nodes' principal axes, widest first, and how many of them have any spread.
    axes: Matrix3<f64>,
    dimensions: usize,
}

impl Layout {
    /// A node that is not `present` keeps its number, but is nobody's neighbour.
    pub(crate) fn new(nodes: &[Node], present: impl Fn(usize) -> bool, walls: &[Wall]) -> Self {
        let places: Vec<Point> = nodes.iter().map(|node| node.position_m.into()).collect();
        let present: Vec<usize> = (0..nodes.len()).filter(|&index| present(index)).collect();
        let tree =
            RTree::bulk_load(present.iter().map(|&index| GeomWithData::new(nodes[index].position_m, index)).collect());
        let station = |(index, node): (usize, &Node)| {
            let others = tree.nearest_neighbor_iter(node.position_m).map(|found| found.data).filter(|&n| n != index);
            let neighbours: Vec<_> = [index].into_iter().chain(others).take(NEIGHBOURS).collect();
            let ears = ears(index, &neighbours, &places, walls);
            Station { name: node.name.clone(), heading: node.heading, ears, neighbours }
        };
        let (axes, dimensions) = principal_axes(&present.iter().map(|&index| places[index]).collect::<Vec<_>>());
        Self { stations: nodes.iter().enumerate().map(station).collect(), axes, dimensions }
    }

    pub(crate) fn ear(&self, node: usize) -> &Ear {
        &self.stations[node].ears[0]
    }

    /// The node nearest to a place, found by walking from a node in its vicinity.
    pub(crate) fn nearest(&self, place_m: &Point, mut node: usize) -> usize {
        let squared = |node: usize| (self.ear(node).node_m - place_m).norm_squared();
        loop {
            let neighbours = self.stations[node].neighbours.iter().copied();
            match neighbours.min_by(|&a, &b| squared(a).total_cmp(&squared(b))) {
                Some(next) if squared(next) < squared(node) => node = next,
                _ => return node,
            }
        }
    }

    /// The ground around `place_m`, which lies near node `hub`.
    pub(crate) fn ground(&self, place_m: &Point, hub: usize, solid: bool) -> Ground {
        let Ear { node_m, spacing_m, .. } = *self.ear(hub);
        if solid {
            let width = |axis| match axis {
                _ if axis >= self.dimensions => THIN,
                2 => 1.0,
                _ => UNBOUNDED,
            };
            let sigma_m = Point::from_fn(|axis, _| width(axis) * spacing_m);
            return Ground { origin_m: node_m, axes: self.axes, free_axes: self.dimensions.min(2), sigma_m, spacing_m };
        }
        let (mut total, mut sum_m, mut squares_m2) = (0.0, 0.0, 0.0);
        for &node in self.stations[hub].neighbours.iter().take(2 * SPACING_RANK) {
            let offset_m = self.ear(node).node_m - node_m;
            let weight = 1.0 / ((node_m + offset_m - place_m).xy().norm_squared() + (spacing_m / 4.0).powi(2));
            total += weight;
            sum_m += weight * offset_m.z;
            squares_m2 += weight * offset_m.z * offset_m.z;
        }
        let (rise_m, usual_m) = (sum_m / total, (HEIGHT_SIGMA.0 * spacing_m).min(HEIGHT_SIGMA.1));
        let height_sigma_m = (squares_m2 / total - rise_m * rise_m + usual_m * usual_m).sqrt();
        Ground {
            origin_m: node_m + Point::z() * rise_m,
            axes: Matrix3::identity(),
            free_axes: 2,
            sigma_m: Point::new(UNBOUNDED * spacing_m, UNBOUNDED * spacing_m, height_sigma_m),
            spacing_m,
        }
    }
}

fn ears(node: usize, neighbours: &[usize], places: &[Point], walls: &[Wall]) -> Vec<Ear> {
    let node_m = places[node];
    let mut nearest: Vec<_> = walls.iter().map(|wall| (wall.distance_m(&node_m), wall)).collect();
    if nearest.len() > WALLS_PER_NODE {
        nearest.select_nth_unstable_by(WALLS_PER_NODE, |a, b| a.0.total_cmp(&b.0));
        nearest.truncate(WALLS_PER_NODE);
    }
    nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
    let spacing_m = match neighbours[..neighbours.len().min(SPACING_RANK + 1)] {
        [_, .., other] => (places[other] - node_m).norm(),
        _ => nearest.first().map_or(0.0, |(distance_m, _)| 2.0 * distance_m),
    };
    let direct = Ear { node, position_m: node_m, node_m, spacing_m: spacing_m.max(MIN_SPACING_M), wall: None };
    let images =
        nearest.iter().map(|&(_, &wall)| Ear { position_m: wall.mirror_point(&node_m), wall: Some(wall), ..direct });
    [direct].into_iter().chain(images).collect()
}

fn principal_axes(places: &[Point]) -> (Matrix3<f64>, usize) {
    let centre_m = places.iter().sum::<Point>() / places.len().max(1) as f64;
    let scatter: Matrix3<f64> = places.iter().map(|place| (place - centre_m) * (place - centre_m).transpose()).sum();
    let eigen = scatter.symmetric_eigen();
    let mut order = [0, 1, 2];
    order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
    let least = FLAT_SHARE * FLAT_SHARE * eigen.eigenvalues.max();
    let dimensions = eigen.eigenvalues.iter().filter(|&&spread| spread > least).count().max(1);
    (Matrix3::from_columns(&order.map(|axis| eigen.eigenvectors.column(axis).into_owned())), dimensions)
}
