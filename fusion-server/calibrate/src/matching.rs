//! Works out, under one guess, which cues of a moment are of the same sound.

use std::collections::HashMap;

use rayon::prelude::*;

use crate::Point;
use crate::moments::{Cue, Moment};
use crate::sound::{Model, Sound, crossing_m, unit};

/// A node's rays are crossed with those of this many of its nearest.
const CROSSED_NEIGHBOURS: usize = 6;
/// Two rays that cross are kept above this score, since a third node may yet be aimed by them.
const LEAST_SCORE: f64 = -3.0;
/// Sounds within this share of the spacing of each other share their errors, so many count as at most so few.
const PLACE: (f64, f64) = (0.05, 12.0);
/// Fewer are not worth handing to another thread.
const MOMENTS_A_JOB: usize = 16;

struct Matcher<'a, 'm> {
    model: Model<'m>,
    moment: &'a Moment,
    /// The places of each node's cues, if they can be used.
    own: Vec<std::ops::Range<usize>>,
    /// The sides of each cue's ray in the site's frame, if its node is aimed.
    rays: Vec<[Option<Point>; 2]>,
    /// For each cue, the latest well-supported candidate that has it.
    held_by: Vec<Option<usize>>,
    candidates: Vec<(Sound<'a>, Vec<usize>)>,
}

impl<'a> Matcher<'a, '_> {
    /// The log of how many cues the node offers: one in so many fits by chance.
    fn choice(&self, node: usize) -> f64 {
        if self.own[node].len() > 1 { (self.own[node].len() as f64).ln() } else { 0.0 }
    }

    fn fit(&self, sound: &mut Sound<'a>, members: &[usize], steps: usize) {
        sound.cues.clear();
        sound.cues.extend(members.iter().map(|&index| &self.moment.cues[index]));
        self.model.fit(sound, steps);
        sound.score -= sound.cues.iter().map(|cue| self.choice(cue.node)).sum::<f64>();
    }

    fn may_be_of(&self, sound: &Sound, index: usize) -> bool {
        let cue = &self.moment.cues[index];
        match self.rays[index] {
            [None, _] => self.model.can_use(cue),
            sides => sides.into_iter().flatten().any(|along| !self.model.is_astray(sound, cue, along)),
        }
    }

    /// The best cue of each node around `centre`, where that beats chance.
    fn gather(&self, sound: &Sound, centre: usize) -> Vec<usize> {
        let best = |&node: &usize| {
            let usable = self.own[node].clone().filter(|&index| self.may_be_of(sound, index));
            let scores = usable.map(|index| (index, self.model.cue_score(sound, &self.moment.cues[index])));
            let (index, score) = scores.max_by(|a, b| a.1.total_cmp(&b.1))?;
            (score > 0.0 && score > self.choice(node)).then_some(index)
        };
        self.model.network.around[centre].iter().filter_map(best).collect()
    }

    fn start(&self, position_m: Point, members: &[usize]) -> Sound<'a> {
        let cues: Vec<&Cue> = members.iter().map(|&index| &self.moment.cues[index]).collect();
        let mut sound = Sound { position_m, cues, ..Sound::default() };
        self.model.settle(&mut sound);
        let travel_s = |cue: &Cue| self.model.range_m(&sound, cue.node) / self.model.guess.air_mps[0];
        let times_s = sound.cues.iter().filter_map(|cue| Some(self.model.time_s(cue)? - travel_s(cue)));
        sound.time_s = crate::mean(times_s).unwrap_or(0.0);
        sound.level_db =
            crate::mean(sound.cues.iter().filter_map(|cue| self.model.source_level_db(&sound, cue))).unwrap_or(0.0);
        sound
    }

    fn grow(&mut self, mut sound: Sound<'a>, centre: usize) {
        let mut members = self.gather(&sound, centre);
        if members.len() < 2 {
            return;
        }
        self.fit(&mut sound, &members, 3);
        if members.len() > 2 {
            let again = self.gather(&sound, centre);
            if again != members && again.len() > 1 {
                members = again;
                self.fit(&mut sound, &members, 3);
            }
        }
        if self.model.surplus(&sound) > 1 && sound.score > 3.0 {
            members.iter().for_each(|&index| self.held_by[index] = Some(self.candidates.len()));
        }
        self.candidates.push((sound, members));
    }

    /// Starts a sound wherever two rays cross.
    fn cross_rays(&mut self) {
        let (Model { network, guess }, cues) = (self.model, &self.moment.cues);
        let crossed = |node: usize| network.around[node].iter().skip(1).take(CROSSED_NEIGHBOURS);
        for (first, node) in cues.iter().map(|cue| cue.node).enumerate() {
            let ray @ [Some(_), _] = self.rays[first] else { continue };
            for &other in crossed(node).filter(|&&other| other > node || crossed(other).all(|&near| near != node)) {
                let from_m = guess.poses[node].position_m;
                let apart_m = guess.poses[other].position_m - from_m;
                for second in self.own[other].clone() {
                    if self.held_by[first].is_some() && self.held_by[first] == self.held_by[second] {
                        continue;
                    }
                    let crossing = self.rays[second];
                    for (&a, &b) in ray.iter().flatten().flat_map(|a| crossing.iter().flatten().map(move |b| (a, b))) {
                        let Some(along_m) = crossing_m(apart_m, a, b) else { continue };
                        let mut sound = self.start(from_m + a * along_m, &[first, second]);
                        if self.model.time_s(sound.cues[0]).is_some() {
                            self.model.fit(&mut sound, 3);
                        }
                        self.grow(sound, node);
                    }
                }
            }
        }
    }

    /// Starts a sound from each onset that nothing explains yet, with the next onset of each node around.
    fn follow_times(&mut self) {
        let (model, cues) = (self.model, &self.moment.cues);
        for (first, cue) in cues.iter().enumerate() {
            let Some(time_s) = model.time_s(cue).filter(|_| self.held_by[first].is_none()) else { continue };
            let from_m = model.guess.poses[cue.node].position_m;
            let next = |&node: &usize| {
                let travel_s = (model.guess.poses[node].position_m - from_m).norm() / model.guess.air_mps[0];
                let slack_s = 2.0 * model.guess.slack.clock_s + 0.05 * travel_s;
                let fits = |other_s: f64| (-slack_s..travel_s + slack_s).contains(&(other_s - time_s));
                let mut own = self.own[node].clone();
                if node == cue.node {
                    Some(first)
                } else {
                    own.find(|&index| model.time_s(&cues[index]).is_some_and(fits))
                }
            };
            let members: Vec<usize> = model.network.around[cue.node].iter().filter_map(next).collect();
            if members.len() < 3 {
                continue;
            }
            let positions_m = members.iter().map(|&index| model.guess.poses[cues[index].node].position_m);
            let middle_m = positions_m.sum::<Point>() / members.len() as f64;
            for outwards in [0.4, 1.6] {
                let mut sound = self.start(middle_m.lerp(&from_m, outwards), &members);
                model.fit(&mut sound, 12);
                self.grow(sound, cue.node);
            }
        }
    }

    /// Takes the best candidates first. One that has lost a cue to a better one is fitted again without it.
    fn choose(mut self, sounds: &mut Vec<Sound<'a>>) {
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.retain(|(sound, _)| sound.score > LEAST_SCORE);
        candidates.sort_by(|a, b| a.0.score.total_cmp(&b.0.score));
        let mut taken = vec![false; self.moment.cues.len()];
        while let Some((mut sound, mut members)) = candidates.pop() {
            if members.iter().all(|&index| !taken[index]) {
                members.iter().for_each(|&index| taken[index] = true);
                sounds.extend((self.model.surplus(&sound) >= 0).then_some(sound));
                continue;
            }
            members.retain(|&index| !taken[index]);
            if members.len() > 1 {
                self.fit(&mut sound, &members, 2);
                if sound.score > LEAST_SCORE {
                    let place = candidates.partition_point(|other| other.0.score < sound.score);
                    candidates.insert(place, (sound, members));
                }
            }
        }
    }
}

/// The sounds of one moment, each at full weight.
pub(crate) fn sounds_of<'a>(model: Model, moment: &'a Moment) -> Vec<Sound<'a>> {
    let mut own = vec![0..0; model.network.len()];
    for (index, cue) in moment.cues.iter().enumerate().filter(|(_, cue)| model.can_use(cue)) {
        own[cue.node] = if own[cue.node].is_empty() { index } else { own[cue.node].start }..index + 1;
    }
    let aim = |cue: &Cue| -> Option<[Option<Point>; 2]> {
        let aim = model.guess.poses[cue.node].aim?;
        let mut sides = cue.ray?.sides().map(|(azimuth_rad, _)| unit(aim.site_angle_rad(azimuth_rad)));
        Some([sides.next(), sides.next()])
    };
    let rays = moment.cues.iter().map(|cue| aim(cue).unwrap_or_default()).collect();
    let mut matcher =
        Matcher { model, moment, own, rays, held_by: vec![None; moment.cues.len()], candidates: Vec::new() };
    matcher.cross_rays();
    matcher.follow_times();
    let mut sounds = Vec::new();
    matcher.choose(&mut sounds);
    sounds
}

/// Lowers the weights of sounds that come from one place.
pub(crate) fn share_weights<'a: 's, 's>(model: Model, sounds: impl Iterator<Item = &'s mut Sound<'a>>) {
    let mut places: HashMap<_, Vec<&mut Sound>> = HashMap::new();
    for sound in sounds {
        // Far places are told apart less well, so cells double in size with the range.
        let far = sound.delay_s / model.network.crossing_s();
        let size_m = PLACE.0 * model.network.spacing_m * (far * far).max(1.0).log2().round().exp2();
        let cell = sound.position_m.map(|along_m| (along_m / size_m).floor() as i64);
        places.entry((cell, size_m.to_bits())).or_default().push(sound);
    }
    for place in places.values_mut() {
        let weight = 1.0 / (1.0 + (place.len() - 1) as f64 / PLACE.1);
        place.iter_mut().for_each(|sound| sound.weight = weight);
    }
}

/// The sounds that have more measurements than unknowns and beat chance: those that say something of the nodes.
pub(crate) fn telling_sounds<'a>(model: Model, moments: &[&'a Moment]) -> Vec<Sound<'a>> {
    let all = moments.par_iter().with_min_len(MOMENTS_A_JOB).flat_map_iter(|moment| sounds_of(model, moment));
    let mut sounds: Vec<_> = all.filter(|sound| sound.score > -1.0 && model.surplus(sound) > 0).collect();
    share_weights(model, sounds.iter_mut());
    sounds
}
