//! One node's audio as a stream.

use std::collections::HashSet;
use std::f64::consts::{LN_10, TAU};
use std::sync::Arc;

use fearless_simd::{Level, Simd, dispatch};

use super::kernels::{Split, Transform, resample};
use super::noise::Noise;
use super::waveform::Waveform;
use crate::propagation::{Arrival, MIN_RANGE_M, Route};
use crate::scene::SceneError;
use crate::source::Source;
use crate::world::Facts;
use crate::{Vector, amplitude};

/// Every node hears every sound, and each is held in memory.
const MAX_SOUNDS: usize = 256;
/// A hop lasts at least this long. Directions are updated once a hop and blended between.
const MIN_HOP_S: f64 = 0.01;
/// The time of emission is solved every so many samples, and interpolated between.
const STEP: usize = 64;
/// A transform spans four hops: a frame of two, and one on either side for delays to spread into.
const HOPS_PER_TRANSFORM: usize = 4;

/// Streams one node's audio in flat memory. The samples do not depend on the sizes of the blocks asked for.
pub struct Renderer {
    facts: Arc<Facts>,
    /// For each source and then each bang.
    waveforms: Vec<Arc<Waveform>>,
    ear: Ear,
    noise: Noise,
    level: Level,
    /// For each microphone, the overlapped sum of the transforms so far, from the next hop on.
    pending: Vec<Vec<f32>>,
    /// The last hop, interleaved, and how much of it has been handed out.
    ready: Vec<f32>,
    taken: usize,
    /// The sample at which `pending` starts.
    position: i64,
}

/// Turns one frame of each route into the spectra at a node's microphones.
struct Ear {
    node: usize,
    offsets_m: Vec<Vector>,
    hop: usize,
    /// A triangle, scaled for the two transforms. Unlike a smoother window, it blends delays at an even pace.
    window: Vec<f32>,
    nepers_per_m: Vec<f32>,
    /// The true time at the start of each step of the frame.
    steps_s: Vec<f64>,
    transform: Transform,
    absorbed: Split,
    sums: Vec<Split>,
}

impl Ear {
    fn new(facts: &Facts, node: usize) -> Self {
        let (offsets_m, rate_hz) = (facts.nodes[node].microphone_offsets_m(), f64::from(facts.rate_hz));
        let reach_s = offsets_m.iter().map(Vector::norm).fold(0.0, f64::max) / facts.medium.slowest_mps();
        let hop = ((MIN_HOP_S.max(2.0 * reach_s) * rate_hz) as usize).next_power_of_two();
        let (length, bins) = (HOPS_PER_TRANSFORM * hop, HOPS_PER_TRANSFORM * hop / 2);
        let absorption = |bin: usize| facts.medium.absorption_db_per_m(bin as f64 * rate_hz / length as f64);
        let triangle = |k: usize| 1.0 - (k as f64 / hop as f64 - 1.0).abs();
        Self {
            node,
            hop,
            window: (0..2 * hop).map(|k| (triangle(k) / length as f64) as f32).collect(),
            nepers_per_m: (0..bins).map(|bin| (absorption(bin) * LN_10 / 20.0) as f32).collect(),
            steps_s: vec![0.0; 2 * hop / STEP],
            transform: Transform::new(length),
            absorbed: Split::zeros(bins),
            sums: vec![Split::zeros(bins); offsets_m.len()],
            offsets_m,
        }
    }

    /// Puts the frame as heard at the node's centre into the transform. Unless it is silent, gives its middle.
    #[inline(always)]
    fn listen<S: Simd>(&mut self, simd: S, facts: &Facts, (source, waveform): Voice, route: &Route) -> Option<Arrival> {
        let node = &facts.nodes[self.node];
        let arrival = |heard_s, guess_s| route.arrival(&facts.medium, source, node.position_m, heard_s, guess_s);
        let step_s = STEP as f64 / f64::from(facts.rate_hz) / node.clock.pace();
        let mut from = arrival(self.steps_s[0], 0.0);
        let first_age_s = from.emitted_s - source.start_s;
        if !waveform.plays_within([first_age_s, first_age_s + step_s * self.steps_s.len() as f64]) {
            return None;
        }
        let scale = amplitude(source.level_db + node.gain_db - facts.full_scale_db);
        let (mut middle, mut sounds, mut lengthening_s) = (from, false, 0.0);
        self.transform.samples.fill(0.0);
        let frame = &mut self.transform.samples[self.hop..][..2 * self.hop];
        for (step, (output, &heard_s)) in frame.chunks_exact_mut(STEP).zip(&self.steps_s).enumerate() {
            if (from.emitted_s + from.travel_s - heard_s).abs() > step_s * 1e-6 {
                // The clock has jumped.
                from = arrival(heard_s, from.travel_s);
            }
            if step * STEP == self.hop {
                middle = from;
            }
            let to = arrival(heard_s + step_s, from.travel_s + lengthening_s);
            if from.gain + to.gain > 0.0 {
                let places = waveform.places([from.emitted_s - source.start_s, to.emitted_s - source.start_s]);
                resample(
                    simd,
                    &waveform.samples,
                    places,
                    [from.gain, to.gain].map(|gain| (gain * scale) as f32),
                    output,
                );
                sounds = true;
            }
            (lengthening_s, from) = (to.travel_s - from.travel_s, to);
        }
        for (sample, weight) in frame.iter_mut().zip(&self.window) {
            *sample *= weight;
        }
        sounds.then_some(middle)
    }

    /// Adds the frame in the transform to each microphone's spectrum.
    #[inline(always)]
    fn spread<S: Simd>(&mut self, simd: S, facts: &Facts, middle: &Arrival) {
        let (node, medium) = (&facts.nodes[self.node], &facts.medium);
        self.transform.forward();
        self.absorbed.set_absorbed(&self.transform.spectrum, &self.nepers_per_m, middle.range_m as f32);
        let bin_hz = f64::from(facts.rate_hz) * node.clock.pace() / self.transform.samples.len() as f64;
        for (sum, offset_m) in self.sums.iter_mut().zip(&self.offsets_m) {
            let travel_s = medium.travel_s(node.position_m + offset_m - middle.image_m);
            let gain = middle.range_m.max(MIN_RANGE_M) / (travel_s * medium.speed_mps).max(MIN_RANGE_M);
            sum.add_delayed(simd, &self.absorbed, gain as f32, -TAU * bin_hz * (travel_s - middle.travel_s));
        }
    }
}

type Voice<'a> = (&'a Source, &'a Arc<Waveform>);

impl Renderer {
    pub(crate) fn new(facts: Arc<Facts>, node: usize) -> Result<Self, SceneError> {
        let sources = facts.sources.iter().chain(&facts.bangs);
        let sounds = sources.clone().map(|source| Arc::as_ptr(&source.sound)).collect::<HashSet<_>>().len();
        if sounds > MAX_SOUNDS {
            return Err(SceneError::new(format!(
                "the scene has {sounds} sounds, and audio takes at most {MAX_SOUNDS}"
            )));
        }
        let max_doppler = |source: &Source| 1.0 / (1.0 - source.motion.speed_mps / facts.medium.slowest_mps());
        let waveforms = sources.map(|source| source.sound.waveform(facts.rate_hz.into(), max_doppler(source)));
        let ear = Ear::new(&facts, node);
        let (hop, channels) = (ear.hop, ear.offsets_m.len());
        let mut renderer = Self {
            waveforms: waveforms.collect::<Result<_, _>>()?,
            noise: Noise::new(&facts, node, hop),
            level: Level::new(),
            pending: vec![vec![0.0; HOPS_PER_TRANSFORM * hop]; channels],
            ready: vec![0.0; hop * channels],
            taken: hop * channels,
            position: -(((HOPS_PER_TRANSFORM - 1) * hop) as i64),
            ear,
            facts,
        };
        // The first hop needs the transforms that overlap it from before.
        while renderer.position < 0 {
            renderer.next_hop();
        }
        Ok(renderer)
    }

    /// How many samples make a frame: one for each microphone.
    pub fn channels(&self) -> usize {
        self.pending.len()
    }

    /// Fills `interleaved` with the next samples, clipped to ±1. While the node is offline they are zero.
    pub fn render(&mut self, mut interleaved: &mut [f32]) {
        while !interleaved.is_empty() {
            if self.taken == self.ready.len() {
                self.next_hop();
                self.taken = 0;
            }
            let (now, later) = interleaved.split_at_mut(interleaved.len().min(self.ready.len() - self.taken));
            now.copy_from_slice(&self.ready[self.taken..][..now.len()]);
            self.taken += now.len();
            interleaved = later;
        }
    }

    fn next_hop(&mut self) {
        dispatch!(self.level, simd => {
            self.add_frame(simd);
            self.finish_hop();
        });
    }

    /// Adds the transform that starts at `position`, which completes the hop there.
    #[inline(always)]
    fn add_frame<S: Simd>(&mut self, simd: S) {
        let (facts, ear) = (&*self.facts, &mut self.ear);
        let clock = facts.nodes[ear.node].clock;
        for (step, heard_s) in ear.steps_s.iter_mut().enumerate() {
            *heard_s = clock.true_s((self.position + (ear.hop + step * STEP) as i64) as f64 / f64::from(facts.rate_hz));
        }
        let mut heard = false;
        for voice in facts.sources.iter().chain(&facts.bangs).zip(&self.waveforms) {
            for route in &facts.routes {
                if let Some(middle) = ear.listen(simd, facts, voice, route) {
                    ear.spread(simd, facts, &middle);
                    heard = true;
                }
            }
        }
        if !heard {
            return;
        }
        for (sum, pending) in ear.sums.iter_mut().zip(&mut self.pending) {
            sum.drain_into(&mut ear.transform.spectrum);
            ear.transform.inverse();
            for (total, sample) in pending.iter_mut().zip(&ear.transform.samples) {
                *total += sample;
            }
        }
    }

    #[inline(always)]
    fn finish_hop(&mut self) {
        let (hop, channels, node) = (self.ear.hop, self.pending.len(), &self.facts.nodes[self.ear.node]);
        self.noise.add_hop(&mut self.pending);
        for (channel, pending) in self.pending.iter_mut().enumerate() {
            for (frame, sample) in self.ready.chunks_exact_mut(channels).zip(pending.iter()) {
                frame[channel] = sample.clamp(-1.0, 1.0);
            }
            pending.copy_within(hop.., 0);
            pending[(HOPS_PER_TRANSFORM - 1) * hop..].fill(0.0);
        }
        for step in self.ready.chunks_exact_mut(STEP * channels) {
            if node.is_offline(node.clock.true_s(self.position as f64 / f64::from(self.facts.rate_hz))) {
                step.fill(0.0);
            }
            self.position += STEP as i64;
        }
    }
}
