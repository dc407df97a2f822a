//! What a sound is thought to be, built up over many guesses.

use tyto_common::report::{Label, Name};

/// No more names than this are kept for one sound.
const MOST_NAMES: usize = 6;
/// The weight of guesses beyond which old ones fade: about four seconds of four nodes' reports. Tracks can swap
/// sources in a close pass, and their labels must then follow.
const MEMORY: f32 = 80.0;
/// The odds that a bearing is a source's, when their labels surely differ and surely agree. Classifiers
/// are often wrong, so a label never rules a bearing out.
const ODDS: (f32, f32) = (0.1, 3.0);

#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    votes: Vec<(Name, f32)>,
    total: f32,
}

impl Labels {
    pub(crate) fn add(&mut self, guesses: &[Label], weight: f32) {
        if guesses.is_empty() {
            return;
        }
        let kept = (MEMORY / (self.total + weight)).min(1.0);
        self.votes.iter_mut().for_each(|vote| vote.1 *= kept);
        self.total = self.total * kept + weight;
        for guess in guesses {
            let vote = weight * guess.confidence as f32;
            match self.votes.iter_mut().find(|(name, _)| *name == guess.name) {
                Some(known) => known.1 += vote,
                None => self.votes.push((guess.name.clone(), vote)),
            }
        }
        self.votes.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.votes.truncate(MOST_NAMES);
    }

    pub(crate) fn likeliest(&self) -> Option<Label> {
        let (name, votes) = self.votes.first().filter(|vote| vote.1 > 0.0)?;
        Some(Label { name: name.clone(), confidence: f64::from(votes / self.total).min(1.0) })
    }

    /// What a bearing with these guesses has its odds multiplied by.
    pub(crate) fn odds(&self, guesses: &[Label]) -> f32 {
        let (mut agreeing, mut sure) = (0.0, 0.0);
        for guess in guesses {
            for (name, votes) in &self.votes {
                let both = guess.confidence as f32 * votes / (self.total + 1.0);
                sure += both;
                agreeing += if *name == guess.name { both } else { 0.0 };
            }
        }
        ((1.0 - sure).max(0.0) + agreeing * ODDS.1 + (sure - agreeing) * ODDS.0).min(ODDS.1)
    }
}
