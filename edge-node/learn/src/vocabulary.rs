//! Turns YAMNet's scores into labels, with no training.
//!
//! YAMNet scores each class on its own, and gives rare ones low scores even when it is right. So each label has a
//! threshold of its own, and a threat must also outscore the harmless sounds that resemble it.

use std::sync::Arc;

use tyto_common::report::Name;

use crate::classifier::Verdict;
use crate::embedding::Embedder;
use crate::matrix::{add_scaled, peak, quantile, scale, sum};
use crate::model::Impression;
use crate::window::{RANGE_DB, Window};
use crate::yamnet::{CLASSES, Yamnet};
use crate::{OTHER, UNKNOWN};

/// How a label follows from the classes, which are named as in AudioSet.
struct Rule {
    label: &'static str,
    /// The highest of their scores speaks for the label.
    classes: &'static [&'static str],
    /// The highest of theirs, times the weight, speaks against it.
    against: (&'static [&'static str], f32),
    /// What must be left for the label to draw level with `other`.
    threshold: f32,
    /// A narrower label that takes its place, if the highest score of these classes reaches this share of its own.
    narrower: Option<(&'static str, &'static [&'static str], f32)>,
}

impl Rule {
    /// What is left for the label, of the highest scores for it and against it.
    fn margin(&self, [own, against, _]: [f32; 3]) -> f32 {
        own - self.against.1 * against
    }
}

const fn plain(label: &'static str, classes: &'static [&'static str], threshold: f32) -> Rule {
    Rule { label, classes, against: (&[], 0.0), threshold, narrower: None }
}

/// The threats come first, and bangs first among them.
#[rustfmt::skip]
const RULES: [Rule; 10] = [
    Rule {
        against: (&["Cap gun", "Inside, small room", "Camera", "Hands", "Finger snapping", "Clapping", "Typing",
            "Walk, footsteps", "Knock", "Fire", "Crackle", "Thunderstorm", "Thunder", "Ocean", "Waves, surf",
            "Aircraft", "Fixed-wing aircraft, airplane", "Jet engine"], 0.8),
        narrower: Some(("gunshot", &["Gunshot, gunfire", "Machine gun", "Fusillade"], 0.3)),
        // A shot from far away sounds like a firework, so fireworks cannot be left out.
        ..plain("explosion", &["Explosion", "Gunshot, gunfire", "Machine gun", "Fusillade", "Artillery fire",
            "Fireworks", "Firecracker"], 0.11)
    },
    Rule {
        against: (&["Crying, sobbing", "Baby cry, infant cry", "Laughter", "Cat", "Meow", "Pig", "Goat", "Sheep",
            "Livestock, farm animals, working animals", "Chicken, rooster", "Crow", "Squeak", "Creak",
            "Crowing, cock-a-doodle-doo", "Domestic animals, pets", "Giggle", "Snicker", "Belly laugh", "Gasp",
            "Breathing", "Snort", "Cheering", "Applause", "Siren", "Police car (siren)", "Power tool",
            "Vacuum cleaner"], 0.5),
        ..plain("scream", &["Screaming", "Shout", "Yell"], 0.03)
    },
    Rule {
        against: (&["Liquid", "Drip", "Pour", "Water", "Dishes, pots, and pans", "Cutlery, silverware",
            "Coin (dropping)", "Keys jangling", "Crunch", "Tick", "Tick-tock", "Clock", "Chime"], 0.7),
        ..plain("glass", &["Glass", "Shatter", "Breaking"], 0.05)
    },
    plain("siren", &["Siren", "Civil defense siren", "Police car (siren)", "Ambulance (siren)",
        "Fire engine, fire truck (siren)"], 0.04),
    plain("alarm", &["Alarm", "Alarm clock", "Smoke detector, smoke alarm", "Fire alarm", "Car alarm"], 0.3),
    plain("dog", &["Dog", "Bark", "Yip", "Bow-wow"], 0.2),
    plain("bird", &["Bird", "Bird vocalization, bird call, bird song", "Chirp, tweet", "Squawk", "Pigeon, dove",
        "Crow", "Caw", "Owl"], 0.12),
    Rule {
        narrower: Some(("aircraft", &["Aircraft", "Jet engine", "Propeller, airscrew", "Helicopter",
            "Fixed-wing aircraft, airplane"], 0.6)),
        ..plain("vehicle", &["Vehicle", "Motor vehicle (road)", "Car", "Truck", "Bus", "Motorcycle",
            "Traffic noise, roadway noise", "Rail transport", "Train"], 0.12)
    },
    plain("chainsaw", &["Chainsaw"], 0.05),
    plain("speech", &["Speech", "Child speech, kid speaking", "Conversation", "Narration, monologue"], 0.4),
];
/// The labels of the first three rules, and those of them that are over in a moment.
pub(crate) const THREATS: &[&str] = &["explosion", "gunshot", "scream", "glass"];
pub(crate) const SUDDEN_THREATS: &[&str] = &["explosion", "gunshot", "glass"];
/// YAMNet takes one motor for another, by its distance and its speed.
pub(crate) const MOTORS: &[&str] = &["vehicle", "aircraft", "chainsaw"];

/// A window is heard again if it has a sudden rise, and a score for a bang in this range.
const FAINT_BANG: std::ops::Range<f32> = 0.01..0.3;
/// The rise is from the median power of its slope to the peak, in blocks of 10 ms.
const SUDDEN_RATIO: f32 = 4.0;
const BLOCK: usize = 160;
/// Once it is this much quieter, which sinks a steady background under the front end's floor.
const QUIET_GAIN: f32 = 0.15;
/// Once it is multiplied by its own envelope, which falls by at most this factor a block. That flatters any rise, so
/// the scores are discounted.
const RELEASE: f32 = 0.9;
const EXPANDED_TRUST: f32 = 0.5;
/// Either takes the rumble out of thunder too, so this share of what first spoke against a bang still stands.
const DOUBT_KEPT: f32 = 0.5;

#[cfg(test)]
pub(crate) fn named_classes() -> impl Iterator<Item = &'static str> {
    RULES
        .iter()
        .flat_map(|rule| [rule.classes, rule.against.0, rule.narrower.map_or(&[], |narrower| narrower.1)].concat())
}

/// A rule's three lists of classes, as places among the scores.
struct Places([Vec<usize>; 3]);

impl Places {
    fn highest(&self, scores: &[f32]) -> [f32; 3] {
        self.0.each_ref().map(|places| places.iter().map(|&place| scores[place]).fold(0.0, f32::max))
    }
}

/// YAMNet, and the labels that it gives.
pub(crate) struct Vocabulary {
    embedder: Embedder,
    /// By rule. Without rules, the labels are the classes themselves.
    rules: Vec<Places>,
    /// The last is the one for when no other applies.
    pub labels: Vec<Name>,
}

impl Vocabulary {
    pub(crate) fn actionable(yamnet: Arc<Yamnet>) -> Self {
        let places =
            |names: &[&str]| (0..CLASSES).filter(|&class| names.contains(&&*yamnet.classes()[class])).collect();
        let rule = |rule: &Rule| {
            Places([rule.classes, rule.against.0, rule.narrower.map_or(&[], |narrower| narrower.1)].map(places))
        };
        let labels =
            RULES.iter().flat_map(|rule| [Some(rule.label), rule.narrower.map(|narrower| narrower.0)]).flatten();
        Self {
            rules: RULES.iter().map(rule).collect(),
            labels: labels.chain([OTHER]).map(Name::from).collect(),
            embedder: Embedder::yamnet(yamnet),
        }
    }

    pub(crate) fn all(yamnet: Arc<Yamnet>) -> Self {
        Self {
            rules: Vec::new(),
            labels: [yamnet.classes(), &[UNKNOWN.into()]].concat(),
            embedder: Embedder::yamnet(yamnet),
        }
    }

    /// Gives an impression its scores, unless YAMNet has already run for it.
    pub(crate) fn score_once(&self, window: &Window, scores: &mut Vec<f32>) -> Result<(), String> {
        if scores.is_empty() {
            *scores = self.embedder.run(&window.samples)?.1;
        }
        Ok(())
    }

    /// Likewise, and listens again for a faint bang.
    pub(crate) fn score(&self, window: &Window, scores: &mut Vec<f32>) -> Result<(), String> {
        self.score_once(window, scores)?;
        let Some(bang) = self.rules.first().filter(|bang| FAINT_BANG.contains(&bang.highest(scores)[0])) else {
            return Ok(());
        };
        let first = scores.clone();
        for (samples, trust) in rehearings(&window.samples).into_iter().flatten() {
            let mut again = self.embedder.run(&samples)?.1;
            scale(&mut again, trust);
            if RULES[0].margin(bang.highest(&again)) > RULES[0].margin(bang.highest(scores)) {
                bang.0[0].iter().for_each(|&class| scores[class] = again[class]);
                bang.0[1].iter().for_each(|&class| scores[class] = again[class].max(DOUBT_KEPT * first[class]));
            }
        }
        Ok(())
    }

    /// Loud windows count for more.
    pub(crate) fn judge(&self, impressions: &[Impression]) -> Verdict {
        let (mut scores, total) =
            (vec![0.0; CLASSES], Impression::within(impressions, RANGE_DB).map(|(_, share)| share).sum::<f32>());
        Impression::within(impressions, RANGE_DB)
            .for_each(|(impression, share)| add_scaled(&mut scores, &impression.scores, share / total));
        if self.rules.is_empty() {
            scores.push(f32::from(impressions.is_empty()));
            return Verdict(scores);
        }
        let mut odds = Vec::new();
        for (rule, places) in RULES.iter().zip(&self.rules) {
            let highest @ [own, _, narrower] = places.highest(&scores);
            let strength = (rule.margin(highest).max(0.0) / rule.threshold).powi(2);
            match rule.narrower {
                Some((.., share)) => {
                    let ratio = (narrower / (share * own + 1e-9)).powi(4);
                    odds.extend([strength / (1.0 + ratio), strength * ratio / (1.0 + ratio)]);
                }
                None => odds.push(strength),
            }
        }
        odds.push(1.0);
        let total = sum(&odds);
        scale(&mut odds, total.recip());
        Verdict(odds)
    }
}

/// If a window has a sudden rise: two versions in which that stands out more, and what their scores count for.
fn rehearings(samples: &[f32]) -> Option<[(Vec<f32>, f32); 2]> {
    // The slope leaves out the rumble of wind and traffic.
    let power = |block: &[f32]| block.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
    let powers: Vec<f32> = samples.chunks(BLOCK).map(power).collect();
    let peak = peak(&powers);
    (peak > SUDDEN_RATIO * quantile(powers.clone(), 0.5)?).then(|| {
        let (mut quiet, mut expanded) = (samples.to_vec(), samples.to_vec());
        scale(&mut quiet, QUIET_GAIN);
        let (mut envelope, mut gain) = (0.0, 0.0);
        for (block, power) in expanded.chunks_mut(BLOCK).zip(powers) {
            envelope = f32::max(power / peak, RELEASE * envelope);
            // A rise takes hold at once, so that the attack stays sharp.
            gain = envelope.max(gain);
            let step = (envelope - gain) / BLOCK as f32;
            block.iter_mut().enumerate().for_each(|(index, sample)| *sample *= gain + step * index as f32);
            gain = envelope;
        }
        [(quiet, 1.0), (expanded, EXPANDED_TRUST)]
    })
}
