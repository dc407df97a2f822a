//! Trains a small forest on the demo's kinds of sound. They are synthetic, and YAMNet calls nearly all of them `other`.

use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;
use tyto_learn::{Classifier, Clip, RATE_HZ, Recipe, Trainer, TreeShape};
use tyto_scene::Scene;

/// The labels, and when each is heard in the lesson.
const PARTS_S: [(&str, Range<f64>); 4] =
    [("engine", 0.1..3.0), ("voice", 3.1..6.0), ("drone", 6.1..9.0), ("gunshot", 9.1..10.0)];
/// The first of those last, and are heard behind one another.
const LASTING: usize = 3;
/// The lesson is heard with these seeds, which a user is unlikely to give the demo.
const SEEDS: Range<u64> = 9001..9011;
/// A beam lets through some of the other sounds: each is mixed in at one of these gains.
const LEAKS: [f32; 3] = [0.03, 0.15, 0.35];
const TREES: usize = 16;

pub(super) fn classifier() -> Result<Classifier> {
    tracing::info!(
        "the demo trains a small model on its own made-up sounds; to label real ones, run `tyto-edge fetch-model` once"
    );
    let scene = Scene::from_toml(include_str!("lesson.toml"))?;
    let labels = PARTS_S.map(|(label, _)| label.to_owned()).into();
    let trainer =
        Trainer::new(Recipe::Tree(TreeShape::of(TREES)), labels, None, 1, 1).map_err(|cause| anyhow!(cause))?;
    let clips: Vec<_> = SEEDS.into_par_iter().map(|seed| clips(&scene, &trainer, seed)).collect::<Result<_>>()?;
    let model = trainer.fit(&Vec::from_iter(clips.into_iter().flatten()), None).context("the lesson is silent")?;
    Classifier::trained(model, None).map_err(|cause| anyhow!(cause))
}

fn clips(scene: &Scene, trainer: &Trainer, seed: u64) -> Result<Vec<Clip>> {
    let world = scene.world(seed);
    let mut audio = vec![0.0; (world.duration_s() * RATE_HZ) as usize];
    world.renderer(0)?.render(&mut audio);
    let place = |time_s: f64| (time_s * f64::from(RATE_HZ)) as usize;
    let parts = PARTS_S.map(|(_, span_s)| &audio[place(span_s.start)..place(span_s.end)]);
    let mut clips = Vec::new();
    for (class, part) in parts.iter().enumerate() {
        let mut mixed = part.to_vec();
        for other in (0..LASTING).filter(|&other| other != class) {
            let leak = LEAKS[(seed as usize + other) % LEAKS.len()];
            mixed.iter_mut().zip(parts[other]).for_each(|(sum, sample)| *sum += leak * sample);
        }
        clips.extend(trainer.study(&mixed, class, 1).map_err(|cause| anyhow!(cause))?);
    }
    Ok(clips)
}
