//! Whatever makes a sound: where it is, and when it is heard from.

use std::path::Path;
use std::sync::Arc;

use tyto_common::report::Name;

use crate::Vector;
use crate::audio::{Origin, Sound};
use crate::motion::Motion;
use crate::node::Node;
use crate::random::{Purpose, Random, between, stream};
use crate::scene::Scene;
use crate::spec::{BurstSpec, SourceSpec, Synthetic, WalkerSpec};
use crate::values::Text;

/// A source takes this long to start or stop, so that it does not click.
const RAMP_S: f64 = 0.01;
/// Random walks and bursts are drawn for at most this long and then repeat, which bounds their memory.
const MAX_PLAN_S: f64 = 600.0;

/// When a lasting source exists and when it sounds.
struct Timetable {
    /// Infinite where the scene gives no start or no end.
    life_s: [f64; 2],
    silent_s: Vec<[f64; 2]>,
    /// From the source's start, the times at which it falls silent and sounds again, by turns. They repeat.
    switches_s: Vec<f32>,
}

impl Timetable {
    fn always() -> Self {
        Self { life_s: [f64::NEG_INFINITY, f64::INFINITY], silent_s: Vec::new(), switches_s: Vec::new() }
    }

    fn with_bursts(mut self, bursts: Option<BurstSpec>, random: &mut Random, plan_s: f64) -> Self {
        let mut time_s = 0.0;
        while let Some(bursts) = bursts.filter(|_| time_s < plan_s) {
            for lasts_s in [bursts.on_s, bursts.off_s] {
                time_s += between(random, lasts_s.0);
                self.switches_s.push(time_s as f32);
            }
        }
        self
    }

    /// How far `age_s` is inside a burst; negative in a pause.
    fn inside_burst_s(&self, age_s: f64) -> f64 {
        let Some(&cycle_s) = self.switches_s.last() else { return f64::INFINITY };
        let phase_s = age_s.rem_euclid(f64::from(cycle_s));
        let passed = self.switches_s.partition_point(|&switch_s| f64::from(switch_s) <= phase_s);
        if passed % 2 == 1 || passed == self.switches_s.len() {
            return -1.0;
        }
        let began_s = passed.checked_sub(1).map_or(0.0, |last| f64::from(self.switches_s[last]));
        (phase_s - began_s).min(f64::from(self.switches_s[passed]) - phase_s)
    }
}

/// A lasting source, or one bang.
pub(crate) struct Source {
    pub(crate) name: Name,
    pub(crate) label: Name,
    /// At 1 m: the RMS while it sounds, or a bang's peak.
    pub(crate) level_db: f64,
    /// When its path and its sound begin.
    pub(crate) start_s: f64,
    pub(crate) motion: Motion,
    pub(crate) sound: Arc<Sound>,
    timetable: Timetable,
}

impl Source {
    pub(crate) fn position_m(&self, time_s: f64) -> Vector {
        self.motion.position_m(time_s - self.start_s)
    }

    /// Whether it belongs in the truth, sounding or not.
    pub(crate) fn exists(&self, time_s: f64) -> bool {
        self.timetable.life_s[0] < time_s && time_s <= self.timetable.life_s[1]
    }

    /// From 0 when it is silent to 1 when it sounds.
    pub(crate) fn loudness(&self, time_s: f64) -> f64 {
        let Timetable { life_s: [start_s, end_s], silent_s, .. } = &self.timetable;
        let inside_s = (time_s - start_s).min(end_s - time_s).min(self.timetable.inside_burst_s(time_s - self.start_s));
        let inside_s = silent_s.iter().fold(inside_s, |least, [from, to]| least.min((from - time_s).max(time_s - to)));
        (inside_s / RAMP_S).clamp(0.0, 1.0)
    }
}

pub(crate) fn source_name(given: Option<&Text>, index: usize) -> Name {
    given.map_or_else(|| format!("s{}", index + 1).into(), |name| name.0.clone())
}

/// The one given, or else the name of the file or of the synthetic sound.
fn label(given: Option<&Text>, file: Option<&Path>, kind: Synthetic) -> Name {
    let of_file = || Text::try_from(file?.file_stem()?.to_string_lossy().into_owned()).ok();
    given.cloned().or_else(of_file).map_or_else(|| kind.label().into(), |label| label.0)
}

/// Makes the sources of one scene and seed.
pub(crate) struct Casting<'a> {
    pub(crate) scene: &'a Scene,
    pub(crate) seed: u64,
}

impl Casting<'_> {
    fn plan_s(&self) -> f64 {
        f64::from(self.scene.spec.duration_s.0).min(MAX_PLAN_S)
    }

    fn origin(&self, file: Option<&Path>, kind: Synthetic, pitch_hz: Option<f64>, index: usize) -> Origin {
        match file {
            Some(file) => Origin::File(file.into(), self.scene.recordings.get(file).cloned()),
            None => Origin::Synthetic { kind, pitch_hz, random: stream(self.seed, Purpose::Waveform, index) },
        }
    }

    fn listed(&self, spec: &SourceSpec, index: usize) -> Source {
        let (kind, file) = (spec.sound.unwrap_or_default(), spec.file.as_deref());
        let points_m = spec.position_m.iter().chain(&spec.path_m).map(|point| point.0).collect();
        let timetable = Timetable {
            life_s: [spec.start_s.map_or(f64::NEG_INFINITY, |at| at.0), spec.end_s.map_or(f64::INFINITY, |at| at.0)],
            silent_s: spec.silent_s.iter().map(|period| period.0).collect(),
            switches_s: Vec::new(),
        };
        Source {
            name: source_name(spec.name.as_ref(), index),
            label: label(spec.label.as_ref(), file, kind),
            level_db: spec.level_db.0,
            start_s: spec.start_s.map_or(0.0, |at| at.0),
            motion: Motion::along(points_m, spec.speed_mps.0, spec.loops, spec.turn_s.0),
            sound: Sound::lasting(self.origin(file, kind, spec.pitch_hz.map(|pitch| pitch.0), index)),
            timetable: timetable.with_bursts(
                spec.bursts,
                &mut stream(self.seed, Purpose::Source, index),
                self.plan_s(),
            ),
        }
    }

    fn walker(&self, spec: &WalkerSpec, area_m: [Vector; 2], index: usize) -> Source {
        let random = &mut stream(self.seed, Purpose::Walker, index);
        let area_m = area_m.map(|corner| Vector::new(corner.x, corner.y, spec.height_m.0));
        let speed_mps = between(random, spec.speed_mps.0);
        Source {
            name: source_name(None, index),
            label: label(spec.label.as_ref(), None, spec.sound),
            level_db: between(random, spec.level_db.0),
            start_s: 0.0,
            motion: Motion::wander(random, area_m, speed_mps, self.plan_s()),
            sound: Sound::lasting(self.origin(None, spec.sound, None, index)),
            timetable: Timetable::always().with_bursts(spec.bursts, random, self.plan_s()),
        }
    }

    /// The listed sources, and then the walkers, who stay within the rectangle around the nodes.
    pub(crate) fn lasting(&self, nodes: &[Node]) -> Vec<Source> {
        let spec = &self.scene.spec;
        let mut sources: Vec<_> = (0..).zip(&spec.source).map(|(k, part)| self.listed(part.get_ref(), k)).collect();
        let area_m = nodes.iter().fold([nodes[0].position_m; 2], |[low_m, high_m], node| {
            [low_m.inf(&node.position_m), high_m.sup(&node.position_m)]
        });
        for walkers in spec.walkers.iter().map(|part| part.get_ref()) {
            for _ in 0..walkers.count.0 {
                sources.push(self.walker(walkers, area_m, sources.len()));
            }
        }
        sources
    }

    /// Every bang, numbered in order of time.
    pub(crate) fn bangs(&self) -> Vec<Source> {
        let mut bangs = Vec::new();
        for (index, spec) in self.scene.spec.bang.iter().map(|part| part.get_ref()).enumerate() {
            let sound = Sound::sudden(self.origin(spec.file.as_deref(), Synthetic::Bang, None, index));
            let label = label(spec.label.as_ref(), spec.file.as_deref(), Synthetic::Bang);
            bangs.extend(spec.times_s.iter().map(|time| Source {
                name: Name::default(),
                label: label.clone(),
                level_db: spec.level_db.0,
                start_s: time.0,
                motion: Motion::still(spec.position_m.0),
                sound: sound.clone(),
                timetable: Timetable::always(),
            }));
        }
        bangs.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
        for (number, bang) in (1..).zip(&mut bangs) {
            bang.name = format!("bang{number}").into();
        }
        bangs
    }
}
