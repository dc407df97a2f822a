//! Finds the nodes near a place, at a cost that does not grow with the network.

/// Nodes in a leaf are compared one by one.
const LEAF: usize = 8;

/// A k-d tree, held as an ordering of the points. Neighbours in space tend to be neighbours in it.
pub(crate) struct Layout {
    points: Vec<([f64; 2], usize)>,
}

impl Layout {
    pub(crate) fn new(places_m: impl Iterator<Item = [f64; 2]>) -> Self {
        fn split(points: &mut [([f64; 2], usize)], axis: usize) {
            if points.len() > LEAF {
                let (low, _, high) =
                    points.select_nth_unstable_by(points.len() / 2, |a, b| a.0[axis].total_cmp(&b.0[axis]));
                split(low, 1 - axis);
                split(high, 1 - axis);
            }
        }
        let mut points: Vec<_> = places_m.zip(0..).collect();
        split(&mut points, 0);
        Self { points }
    }

    /// Every node, in an order that keeps near ones together.
    pub(crate) fn order(&self) -> impl Iterator<Item = usize> {
        self.points.iter().map(|point| point.1)
    }

    /// Up to `count` nodes within `reach_m`, nearest first, as squared distance and node.
    pub(crate) fn nearest(&self, place_m: [f64; 2], count: usize, reach_m: f64) -> Vec<(f64, usize)> {
        let mut search = Search { place_m, count, limit_m2: reach_m * reach_m, found: Vec::with_capacity(count + 1) };
        search.visit(&self.points, 0);
        search.found
    }
}

struct Search {
    place_m: [f64; 2],
    count: usize,
    limit_m2: f64,
    found: Vec<(f64, usize)>,
}

impl Search {
    fn visit(&mut self, points: &[([f64; 2], usize)], axis: usize) {
        if points.len() <= LEAF {
            return points.iter().for_each(|point| self.offer(point));
        }
        let middle = points.len() / 2;
        let gap_m = self.place_m[axis] - points[middle].0[axis];
        let (low, high) = (&points[..middle], &points[middle + 1..]);
        let (near, far) = if gap_m < 0.0 { (low, high) } else { (high, low) };
        self.visit(near, 1 - axis);
        if gap_m * gap_m <= self.limit_m2 {
            self.offer(&points[middle]);
            self.visit(far, 1 - axis);
        }
    }

    fn offer(&mut self, &([x_m, y_m], node): &([f64; 2], usize)) {
        let distance_m2 = (x_m - self.place_m[0]).powi(2) + (y_m - self.place_m[1]).powi(2);
        if distance_m2 <= self.limit_m2 {
            self.found.insert(self.found.partition_point(|found| found.0 <= distance_m2), (distance_m2, node));
            self.found.truncate(self.count);
            if self.found.len() == self.count {
                self.limit_m2 = self.found[self.count - 1].0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn agrees_with_comparing_every_node(
            places in prop::collection::vec([-100.0..100.0f64, -100.0..100.0], 0..200),
            place in [-150.0..150.0f64, -150.0..150.0],
            count in 1..20usize,
            reach in 1.0..300.0f64,
        ) {
            let distance = |p: &[f64; 2]| (p[0] - place[0]).powi(2) + (p[1] - place[1]).powi(2);
            let mut all: Vec<_> = places.iter().map(distance).zip(0..).filter(|p| p.0 <= reach * reach).collect();
            all.sort_by(|a, b| a.0.total_cmp(&b.0));
            all.truncate(count);
            prop_assert_eq!(Layout::new(places.iter().copied()).nearest(place, count, reach), all);
        }
    }
}
