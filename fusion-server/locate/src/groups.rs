//! Onsets that came with an `event` value, and so need no search.

use std::collections::{BTreeMap, HashMap, VecDeque};

use tyto_common::event::Event;
use tyto_common::report::Name;
use tyto_common::time::Time;

use crate::arrival::{Arrival, Reading, USUAL_ROUGHNESS};
use crate::clocks::AGREE_SIGMAS;
use crate::gather::World;
use crate::incidents::Record;
use crate::publish::Publisher;

/// Groups are kept by number and not by age, since a node whose clock is an hour off still names the same sound.
const MAX_GROUPS: usize = 10_000;
/// The earliest so many onsets of a group place it.
const MAX_ONSETS: usize = 64;
/// A group has settled when nothing has been added to it for this long.
const SETTLED_S: f64 = 1.0;
/// Labels reach this many of a node's latest groups.
const PER_NODE: usize = 16;

#[derive(Default)]
struct Group {
    /// In order of time.
    onsets: Vec<(usize, Reading)>,
    record: Record,
}

#[derive(Default)]
pub(crate) struct Groups {
    all: HashMap<Name, Group>,
    oldest_first: VecDeque<Name>,
    by_node: HashMap<usize, VecDeque<Name>>,
    /// Those not yet settled, and when each last changed.
    open: BTreeMap<Name, Time>,
}

impl Groups {
    pub(crate) fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.all.contains_key(name)
    }

    pub(crate) fn add(&mut self, name: Name, node: usize, reading: Reading, now: Time) {
        if !self.contains(&name) {
            self.oldest_first.push_back(name.clone());
        }
        let onsets = &mut self.all.entry(name.clone()).or_default().onsets;
        if let Err(index) = onsets.binary_search_by_key(&(reading.time, node), |(node, other)| (other.time, *node)) {
            onsets.insert(index, (node, reading));
            onsets.truncate(MAX_ONSETS);
        }
        let names = self.by_node.entry(node).or_default();
        names.push_front(name.clone());
        names.truncate(PER_NODE);
        self.open.insert(name, now);
    }

    /// Reopens the groups that hold a sound whose labels have changed.
    pub(crate) fn relabel(&mut self, node: usize, sound: u64, now: Time) {
        let holds =
            |group: &Group| group.onsets.iter().any(|(at, reading)| *at == node && reading.sound == Some(sound));
        for name in self.by_node.get(&node).into_iter().flatten().filter(|name| self.all.get(*name).is_some_and(holds))
        {
            self.open.insert(name.clone(), now);
        }
    }

    pub(crate) fn publish(&mut self, world: &mut World, publisher: &mut Publisher, emit: &mut impl FnMut(&Event)) {
        self.open.retain(|name, changed| {
            let Some(group) = self.all.get_mut(name) else { return false };
            if *changed == world.now {
                let moved = group.place(world);
                publisher.publish(world, &mut group.record, (Some(name), moved), emit);
            }
            let settled = world.now.seconds_since(*changed) >= SETTLED_S;
            if settled {
                publisher.learn(world, &mut group.record, &[]);
            }
            !settled
        });
        for name in self.oldest_first.drain(..self.oldest_first.len().saturating_sub(MAX_GROUPS)) {
            self.all.remove(&name);
        }
    }
}

impl Group {
    /// A node's first onset came directly. A later one counts if it fits a wall.
    fn place(&mut self, world: &World) -> bool {
        let (mut arrivals, mut echoes) = (Vec::<Arrival>::new(), Vec::new());
        for &(node, reading) in &self.onsets {
            let ears = &world.layout.stations[node].ears;
            if arrivals.iter().any(|arrival| arrival.ear.node == node) {
                echoes.extend(ears[1..].iter().map(|ear| Arrival::new(ear, reading, world.clocks.doubt(node))));
            } else {
                arrivals.push(Arrival::new(&ears[0], reading, world.clocks.doubt(node)));
            }
        }
        echoes.truncate(MAX_ONSETS);
        for echo in echoes {
            if arrivals.iter().all(|arrival| arrival.ear != echo.ear && !arrival.is_same_onset(&echo)) {
                arrivals.push(echo);
                let fits = crate::place::place(world, &arrivals, None, &[]).is_some_and(|placement| {
                    let source = &placement.fit.source;
                    echo.ear.hears(&source.position_m)
                        && echo.lateness_s(source).abs() < AGREE_SIGMAS * echo.sigma_s(source, USUAL_ROUGHNESS)
                });
                arrivals.truncate(arrivals.len() - usize::from(!fits));
            }
        }
        self.record.place(world, &arrivals, None, &[])
    }
}
