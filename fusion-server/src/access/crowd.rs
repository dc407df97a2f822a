//! The open connections and their limits. Dropping a connection's `Cord` cuts it.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

const MAX_CONNECTIONS: usize = 30_000;
/// A stranger is a connection that has yet to show a good credential.
const MAX_STRANGERS: usize = 2048;
const MAX_STRANGERS_PER_ADDRESS: usize = 256;
pub(super) const STRANGER_LASTS: Duration = Duration::from_secs(10);

struct Seat<Cord> {
    _cord: Cord,
    /// The fingerprints that it has shown. A browser's connection may carry several logins.
    shown: Vec<String>,
}

pub(super) struct Crowd<Cord> {
    last_id: u64,
    seats: HashMap<u64, Seat<Cord>>,
    strangers: HashMap<u64, (IpAddr, Instant)>,
    members: HashMap<String, BTreeSet<u64>>,
}

impl<Cord> Crowd<Cord> {
    pub(super) fn new() -> Self {
        Self { last_id: 0, seats: HashMap::new(), strangers: HashMap::new(), members: HashMap::new() }
    }

    /// Gives a connection its id.
    pub(super) fn seat(&mut self, cord: Cord) -> Result<u64, String> {
        if self.seats.len() >= MAX_CONNECTIONS {
            return Err(format!("{MAX_CONNECTIONS} connections are open already"));
        }
        self.last_id += 1;
        self.seats.insert(self.last_id, Seat { _cord: cord, shown: Vec::new() });
        Ok(self.last_id)
    }

    /// Makes it a stranger, until it is recognised or its time is up.
    pub(super) fn challenge(&mut self, id: u64, from: IpAddr, now: Instant) -> Result<(), String> {
        if self.strangers.len() >= MAX_STRANGERS {
            return Err(format!("{MAX_STRANGERS} handshakes are under way already"));
        }
        if self.strangers.values().filter(|(other, _)| *other == from).count() >= MAX_STRANGERS_PER_ADDRESS {
            return Err(format!("{MAX_STRANGERS_PER_ADDRESS} handshakes from its address are under way already"));
        }
        self.strangers.insert(id, (from, now));
        Ok(())
    }

    /// Whether so many handshakes are under way that a caller should first prove its address.
    pub(super) fn is_pressed(&self) -> bool {
        self.strangers.len() >= MAX_STRANGERS_PER_ADDRESS / 2
    }

    /// Counts it among a member's connections. True if that has cut the oldest of them.
    pub(super) fn recognise(&mut self, id: u64, fingerprint: &str, most: usize) -> bool {
        self.strangers.remove(&id);
        let Some(seat) = self.seats.get_mut(&id) else { return false };
        let own = self.members.entry(fingerprint.into()).or_default();
        if own.insert(id) {
            seat.shown.push(fingerprint.into());
        }
        let oldest = own.first().copied().filter(|_| own.len() > most);
        oldest.inspect(|&oldest| self.cut(oldest)).is_some()
    }

    pub(super) fn cut(&mut self, id: u64) {
        self.strangers.remove(&id);
        for fingerprint in self.seats.remove(&id).into_iter().flat_map(|seat| seat.shown) {
            self.members.get_mut(&fingerprint).map(|own| own.remove(&id));
        }
    }

    /// Says how many connections the member had.
    pub(super) fn cut_member(&mut self, fingerprint: &str) -> usize {
        let own = self.members.remove(fingerprint).unwrap_or_default();
        own.iter().for_each(|&id| self.cut(id));
        own.len()
    }

    pub(super) fn cut_overdue(&mut self, now: Instant) {
        let overdue: Vec<_> = self.strangers.extract_if(|_, (_, since)| now >= *since + STRANGER_LASTS).collect();
        overdue.into_iter().for_each(|(id, _)| self.cut(id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(crowd: &mut Crowd<()>, host: u8, now: Instant) -> Result<u64, String> {
        let id = crowd.seat(())?;
        crowd.challenge(id, [192, 0, 2, host].into(), now).inspect_err(|_| crowd.cut(id)).map(|()| id)
    }

    #[test]
    fn strangers_are_limited_in_number_and_time_and_never_push_out_a_member() {
        let (mut crowd, now) = (Crowd::new(), Instant::now());
        let member = arrive(&mut crowd, 0, now).unwrap();
        crowd.recognise(member, "a", 8);
        let mut admitted = |host| (0..1000).filter(|_| arrive(&mut crowd, host, now).is_ok()).count();
        assert_eq!(admitted(0), MAX_STRANGERS_PER_ADDRESS);
        assert_eq!((1..20).map(admitted).sum::<usize>(), MAX_STRANGERS - MAX_STRANGERS_PER_ADDRESS);
        crowd.cut_overdue(now + STRANGER_LASTS / 2);
        assert!(crowd.is_pressed());
        crowd.cut_overdue(now + STRANGER_LASTS);
        assert_eq!(crowd.seats.keys().collect::<Vec<_>>(), [&member]);
        assert_eq!((0..2 * MAX_CONNECTIONS).filter(|_| crowd.seat(()).is_ok()).count(), MAX_CONNECTIONS - 1);
    }

    #[test]
    fn a_member_keeps_its_newest_connections_until_it_is_revoked() {
        let mut crowd = Crowd::new();
        for fingerprint in ["b", "a", "a", "a"] {
            let id = crowd.seat(()).unwrap();
            assert_eq!(crowd.recognise(id, fingerprint, 2), id == 4);
        }
        assert!(!crowd.seats.contains_key(&2));
        assert_eq!(crowd.cut_member("a"), 2);
        assert_eq!(crowd.seats.keys().collect::<Vec<_>>(), [&1]);
    }
}
