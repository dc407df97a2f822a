//! Sounds made from nothing. They have the spectrum and rhythm of their namesakes, and would fool no listener.

use std::f64::consts::{PI, TAU};

use rand::RngExt;

use super::waveform::Recording;
use crate::random::{Random, between};
use crate::spec::Synthetic;

/// A lasting sound repeats after about this long, far more than sound takes to cross a site.
const LOOP_S: f64 = 16.0;
/// Sounds are made at this rate or more, so that they are the same at every usual rate of a scene.
const MIN_RATE_HZ: f64 = 24_000.0;
/// The first three formants of the vowels in "hard", "head", "heed", "hoard" and "who'd".
const VOWELS_HZ: [[f64; 3]; 5] = [
    [730.0, 1090.0, 2440.0],
    [530.0, 1840.0, 2480.0],
    [270.0, 2290.0, 3010.0],
    [570.0, 840.0, 2410.0],
    [300.0, 870.0, 2240.0],
];

/// A one-pole low-pass filter.
struct Smoother {
    share: f64,
    value: f64,
}

impl Smoother {
    fn next(&mut self, input: f64) -> f64 {
        self.value += self.share * (input - self.value);
        self.value
    }
}

/// A two-pole band-pass filter with a peak gain of 1.
struct Resonator {
    feedback: [f64; 2],
    state: [f64; 2],
}

impl Resonator {
    fn next(&mut self, input: f64) -> f64 {
        let [last, older] = self.state;
        self.state = [input + self.feedback[0] * last - self.feedback[1] * older, last];
        (self.state[0] - older) * (1.0 - self.feedback[1]) / 2.0
    }
}

/// Pulses of unit power at a pitch that may glide.
#[derive(Default)]
struct Pulses {
    /// From 0 to 1 through the cycle.
    phase: f64,
    /// The part of the last pulse that belongs to the next sample.
    owed: f64,
}

impl Pulses {
    fn next(&mut self, cycles_per_sample: f64) -> f64 {
        let (height, mut value) = (cycles_per_sample.sqrt().recip(), std::mem::take(&mut self.owed));
        self.phase += cycles_per_sample;
        if self.phase >= 1.0 {
            self.phase = self.phase.fract();
            let early = self.phase / cycles_per_sample;
            (value, self.owed) = (value + early * height, (1.0 - early) * height);
        }
        value - height * cycles_per_sample
    }
}

struct Synth<'a> {
    rate_hz: f64,
    random: &'a mut Random,
    samples: Vec<f32>,
}

/// Makes a sound for a scene at `scene_rate_hz`. Without a pitch, it draws a usual one.
pub(super) fn synthesise(kind: Synthetic, pitch_hz: Option<f64>, scene_rate_hz: f64, random: &mut Random) -> Recording {
    let spread = between(random, [0.85, 1.15]);
    let pitch = |usual_hz: f64| pitch_hz.unwrap_or(usual_hz * spread);
    let mut synth = Synth { rate_hz: scene_rate_hz.max(MIN_RATE_HZ), random, samples: Vec::new() };
    match kind {
        Synthetic::Noise => synth.noise(pitch(2000.0)),
        Synthetic::Tone => synth.tone(pitch_hz.unwrap_or(1000.0)),
        Synthetic::Engine => synth.engine(pitch(45.0)),
        Synthetic::Drone => synth.drone(pitch(190.0)),
        Synthetic::Siren => synth.siren(pitch(950.0)),
        Synthetic::Voice => synth.voice(pitch(210.0)),
        Synthetic::Chirps => synth.chirps(pitch(3200.0)),
        Synthetic::Bang => synth.bang(),
    }
    Recording { samples: synth.samples, rate_hz: synth.rate_hz }
}

impl Synth<'_> {
    fn smoother(&self, corner_hz: f64) -> Smoother {
        Smoother { share: 1.0 - (-TAU * corner_hz / self.rate_hz).exp(), value: 0.0 }
    }

    fn resonator(&self, centre_hz: f64, width_hz: f64) -> Resonator {
        let radius = (-PI * width_hz / self.rate_hz).exp();
        Resonator {
            feedback: [2.0 * radius * (TAU * centre_hz / self.rate_hz).cos(), radius * radius],
            state: [0.0; 2],
        }
    }

    /// Appends `length_s` of sound. `next` is given the time into it, and white noise of unit power.
    fn play(&mut self, length_s: f64, mut next: impl FnMut(f64, f64) -> f64) {
        self.samples.extend((0..(length_s * self.rate_hz) as usize).map(|k| {
            let white = (self.random.random::<f64>() - 0.5) * 12f64.sqrt();
            next(k as f64 / self.rate_hz, white) as f32
        }));
    }

    fn rest(&mut self, length_s: [f64; 2]) {
        let length_s = between(self.random, length_s);
        self.play(length_s, |_, _| 0.0);
    }

    fn is_full(&self) -> bool {
        self.samples.len() as f64 >= LOOP_S * self.rate_hz
    }

    /// A slow sway between -1 and 1 that joins up with itself at the end of the loop.
    fn sway(&mut self, period_s: [f64; 2]) -> impl Fn(f64) -> f64 + use<> {
        let per_s = (LOOP_S / between(self.random, period_s)).round() / LOOP_S;
        let start = between(self.random, [0.0, 1.0]);
        move |time_s| {
            let triangle = (4.0 * (start + per_s * time_s).fract() - 2.0).abs() - 1.0;
            triangle * (1.5 - 0.5 * triangle * triangle)
        }
    }

    /// Flat up to `corner_hz`, and falling by 6 dB per octave above.
    fn noise(&mut self, corner_hz: f64) {
        let mut colour = self.smoother(corner_hz);
        self.play(LOOP_S, |_, white| colour.next(white));
    }

    fn tone(&mut self, pitch_hz: f64) {
        self.play(LOOP_S, |time_s, _| (TAU * pitch_hz * time_s).sin());
    }

    /// Firing pulses through an exhaust, and a rattle in step with them.
    fn engine(&mut self, firing_hz: f64) {
        let (throttle, mut firing, step) = (self.sway([4.0, 8.0]), Pulses::default(), firing_hz / self.rate_hz);
        let (mut exhaust, mut casing) = (self.resonator(180.0, 250.0), self.resonator(1100.0, 2600.0));
        self.play(LOOP_S, |time_s, white| {
            let pulse = firing.next(step * (1.0 + 0.12 * throttle(time_s)));
            3.0 * exhaust.next(pulse) + casing.next(0.4 * pulse + white * (1.3 - firing.phase))
        });
    }

    /// The blade-passing harmonics of four rotors, each hunting on its own, over the rush of their air.
    fn drone(&mut self, blade_hz: f64) {
        let step = blade_hz / self.rate_hz;
        let mut rotors = [0.95, 0.98, 1.02, 1.05].map(|ratio| (ratio * step, self.sway([1.0, 3.0]), Pulses::default()));
        let (mut buzz, mut rush) = (self.smoother(900.0), self.resonator(2500.0, 4000.0));
        self.play(LOOP_S, |time_s, white| {
            let blades = rotors.iter_mut().map(|(step, hunt, blade)| blade.next(*step * (1.0 + 0.02 * hunt(time_s))));
            buzz.next(blades.sum()) + 0.7 * rush.next(white)
        });
    }

    /// A wail of a third on either side of `centre_hz`, with the overtones that fit in the band.
    fn siren(&mut self, centre_hz: f64) {
        let (wail, step, mut phase) = (self.sway([3.0, 5.0]), centre_hz / self.rate_hz, 0.0);
        let overtones = [(2.0, 0.25), (3.0, 0.35)].map(|(k, gain)| if k * step * 1.33 < 0.5 { gain } else { 0.0 });
        self.play(LOOP_S, |time_s, _| {
            phase += TAU * step * (1.0 + 0.33 * wail(time_s));
            let (sin, cos) = f64::sin_cos(phase);
            sin * (1.0 + overtones[0] * 2.0 * cos + overtones[1] * (3.0 - 4.0 * sin * sin))
        });
    }

    /// Breathy called syllables, each with its own vowel and glide.
    fn voice(&mut self, pitch_hz: f64) {
        while !self.is_full() {
            let [first, second, third] = VOWELS_HZ[self.random.random_range(0..VOWELS_HZ.len())];
            let mut formants = [(first, 110.0, 1.0), (second, 150.0, 0.8), (third, 250.0, 0.5), (3600.0, 1500.0, 0.15)]
                .map(|(centre_hz, width_hz, gain)| (self.resonator(centre_hz, width_hz), gain));
            let [length_s, start, glide] =
                [[0.2, 0.5], [0.85, 1.25], [-0.25, 0.15]].map(|span| between(self.random, span));
            let (step, mut glottis) = (start * pitch_hz / self.rate_hz, Pulses::default());
            self.play(length_s, |time_s, white| {
                let through = time_s / length_s;
                let breath = glottis.next(step * (1.0 + glide * through)) + 0.35 * white;
                let vowel: f64 = formants.iter_mut().map(|(formant, gain)| *gain * formant.next(breath)).sum();
                vowel * (1.0 - (2.0 * through - 1.0).powi(4)).powi(2)
            });
            self.rest([0.02, 0.1]);
        }
    }

    /// Quick sweeps up or down, like a small bird's.
    fn chirps(&mut self, centre_hz: f64) {
        while !self.is_full() {
            let [length_s, sweep] = [[0.06, 0.16], [0.3, 0.7]].map(|span| between(self.random, span));
            let sweep = if self.random.random() { sweep } else { -sweep };
            self.play(length_s, |time_s, _| {
                let through = time_s / length_s;
                (TAU * centre_hz * time_s * (1.0 + sweep * (through - 1.0) / 2.0)).sin() * (PI * through).sin().powi(2)
            });
            self.rest([0.03, 0.15]);
        }
    }

    /// A Friedlander blast wave, and the scatter that follows it.
    fn bang(&mut self) {
        let (push_s, mut scatter) = (between(self.random, [0.6e-3, 1.2e-3]), self.smoother(2000.0));
        self.play(0.4, |time_s, white| {
            let blast = (1.0 - time_s / push_s) * (-time_s / push_s).exp();
            blast + 0.1 * scatter.next(white) * (-time_s / 0.04).exp()
        });
    }
}
