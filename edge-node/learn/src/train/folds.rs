//! Cross-validation: sharing clips out into folds, and counting how they were judged.

use std::fmt;

use crate::UNKNOWN;

const FOLDS: usize = 5;
/// Up to this many classes, the confusions are shown as a square.
const MOST_COLUMNS: usize = 16;

/// A fold from 1 to 5 for each clip, given its class. Neighbours stay together, since they often come from one recording.
pub fn assign_folds(classes: &[usize]) -> Vec<usize> {
    let mut totals = vec![0; classes.iter().max().map_or(0, |last| last + 1)];
    classes.iter().for_each(|&class| totals[class] += 1);
    let mut seen = vec![0; totals.len()];
    let fold = |&class: &usize| {
        seen[class] += 1;
        1 + (seen[class] - 1) * FOLDS / totals[class]
    };
    classes.iter().map(fold).collect()
}

/// How often the clips of each class were given each label.
pub struct Confusion {
    labels: Vec<String>,
    /// By true class and by given label, of which `unknown` is the last.
    counts: Vec<Vec<usize>>,
}

impl Confusion {
    pub(super) fn new(labels: &[String]) -> Self {
        Self { labels: labels.to_vec(), counts: vec![vec![0; labels.len() + 1]; labels.len()] }
    }

    pub(super) fn add(&mut self, class: usize, given: usize) {
        self.counts[class][given] += 1;
    }

    /// The clips that were judged.
    pub fn clips(&self) -> usize {
        self.counts.iter().flatten().sum()
    }

    /// The share that got their own label.
    pub fn accuracy(&self) -> f64 {
        self.counts.iter().enumerate().map(|(class, row)| row[class]).sum::<usize>() as f64 / self.clips() as f64
    }

    /// What the clips of a class were wrongly called, the most frequent first.
    fn mistakes(&self, class: usize) -> String {
        let names = self.labels.iter().map(String::as_str).chain([UNKNOWN]);
        let wrong = self.counts[class]
            .iter()
            .zip(names)
            .enumerate()
            .filter(|&(given, (&count, _))| given != class && count > 0);
        let mut wrong: Vec<_> = wrong.map(|(_, pair)| pair).collect();
        wrong.sort_by_key(|(count, _)| std::cmp::Reverse(**count));
        wrong.iter().map(|(count, name)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
    }
}

/// The accuracy, and then a row for each class: its recall, and its row of the confusion matrix.
impl fmt::Display for Confusion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let width = self.labels.iter().map(|label| label.chars().count()).fold(5, usize::max);
        let is_square = self.labels.len() <= MOST_COLUMNS;
        let columns =
            || self.labels.iter().map(String::as_str).chain([UNKNOWN]).map(|name| (name, name.chars().count().max(5)));
        writeln!(out, "accuracy {:.3} on {} held-out clips\n", self.accuracy(), self.clips())?;
        let heads: String = columns().map(|(name, width)| format!(" {name:>width$}")).collect();
        writeln!(
            out,
            "{:width$}  clips  recall  {}",
            "class",
            if is_square { format!("called:{heads}") } else { "wrongly called".into() }
        )?;
        for (class, (label, row)) in self.labels.iter().zip(&self.counts).enumerate() {
            let clips: usize = row.iter().sum();
            let recall = if clips > 0 { format!("{:.3}", row[class] as f64 / clips as f64) } else { "-".into() };
            let cells: String = columns().zip(row).map(|((_, width), count)| format!(" {count:width$}")).collect();
            let called = if is_square { format!("{:7}{cells}", "") } else { self.mistakes(class) };
            writeln!(out, "{}", format!("{label:width$}  {clips:5}  {recall:>6}  {called}").trim_end())?;
        }
        Ok(())
    }
}
