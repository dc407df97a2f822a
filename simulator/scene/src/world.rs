//! A scene with a seed: everything that happens in it.

use std::sync::Arc;

use tyto_common::array::Array;
use tyto_common::report::{Name, Report};
use tyto_common::site::{self, Site};

use crate::audio::Renderer;
use crate::hearing::Reports;
use crate::medium::Medium;
use crate::node::{Node, place_nodes};
use crate::propagation::Route;
use crate::scene::{Scene, SceneError};
use crate::source::{Casting, Source};
use crate::spec::{HearingSpec, NoiseSpec};

/// Where a lasting source is at one time.
#[derive(Clone, Debug, PartialEq)]
pub struct TrueSource {
    /// Unique in its scene.
    pub name: Name,
    /// East, north and up.
    pub position_m: [f64; 3],
    /// What it is.
    pub label: Name,
}

/// One sudden sound.
#[derive(Clone, Debug, PartialEq)]
pub struct TrueEvent {
    /// When it is made.
    pub time_s: f64,
    /// What makes it, and where.
    pub source: TrueSource,
}

/// What the renderers and the observation model work from.
pub(crate) struct Facts {
    pub(crate) seed: u64,
    pub(crate) duration_s: u32,
    pub(crate) rate_hz: u32,
    pub(crate) full_scale_db: f64,
    pub(crate) medium: Medium,
    pub(crate) noise: NoiseSpec,
    pub(crate) hearing: HearingSpec,
    pub(crate) routes: Vec<Route>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) sources: Vec<Source>,
    /// In order of time.
    pub(crate) bangs: Vec<Source>,
}

/// One run of a [`Scene`]. It goes on past its duration, and is cheap to clone.
#[derive(Clone)]
pub struct World {
    facts: Arc<Facts>,
    array: Array,
    gospa_cutoff_m: f64,
}

fn true_source(source: &Source, time_s: f64) -> TrueSource {
    TrueSource { name: source.name.clone(), position_m: source.position_m(time_s).into(), label: source.label.clone() }
}

impl World {
    pub(crate) fn new(scene: &Scene, seed: u64) -> Self {
        let (spec, casting) = (&scene.spec, Casting { scene, seed });
        let nodes = place_nodes(spec, seed);
        let facts = Facts {
            seed,
            duration_s: spec.duration_s.0,
            rate_hz: spec.rate_hz.0,
            full_scale_db: spec.full_scale_db.0,
            medium: Medium::new(spec.air.get_ref()),
            noise: spec.noise,
            hearing: spec.observations,
            routes: Route::all(spec),
            sources: casting.lasting(&nodes),
            bangs: casting.bangs(),
            nodes,
        };
        Self { facts: Arc::new(facts), array: spec.array.0.clone(), gospa_cutoff_m: spec.gospa_cutoff_m.get_ref().0 }
    }

    /// How long the scene asks to run.
    pub fn duration_s(&self) -> u32 {
        self.facts.duration_s
    }

    /// The sample rate of every node.
    pub fn rate_hz(&self) -> u32 {
        self.facts.rate_hz
    }

    /// A track further than this from its source counts as a miss and a false track.
    pub fn gospa_cutoff_m(&self) -> f64 {
        self.gospa_cutoff_m
    }

    /// The speed of sound, from the temperature unless the scene gives it.
    pub fn wave_speed_mps(&self) -> f64 {
        self.facts.medium.speed_mps
    }

    /// The air's velocity, east and north.
    pub fn wind_mps(&self) -> [f64; 2] {
        self.facts.medium.wind_mps.xy().into()
    }

    /// The array of every node that has none of its own.
    pub fn array(&self) -> &Array {
        &self.array
    }

    /// The nodes as they really are, in the order of [`Self::site`].
    pub fn nodes(&self) -> &[Node] {
        &self.facts.nodes
    }

    /// The nodes as their owner believes them to be.
    pub fn site(&self) -> Site {
        let believed = |node: &Node| site::Node {
            name: node.name.clone(),
            position_m: node.position_m.into(),
            heading: Some(node.believed_heading),
            ..site::Node::default()
        };
        Site { nodes: self.nodes().iter().map(believed).collect(), anchor: None }
    }

    /// The lasting sources that exist at a time, sounding or not.
    pub fn truth_at(&self, time_s: f64) -> Vec<TrueSource> {
        let existing = self.facts.sources.iter().filter(|source| source.exists(time_s));
        existing.map(|source| true_source(source, time_s)).collect()
    }

    /// The sudden sounds, in order of time.
    pub fn events(&self) -> Vec<TrueEvent> {
        let event = |bang: &Source| TrueEvent { time_s: bang.start_s, source: true_source(bang, bang.start_s) };
        self.facts.bangs.iter().map(event).collect()
    }

    /// The audio of the node at this index of [`Self::nodes`], from zero on its own clock.
    ///
    /// Fails if the scene has too many sounds for audio, or a recording was not handed over.
    pub fn renderer(&self, node: usize) -> Result<Renderer, SceneError> {
        Renderer::new(self.facts.clone(), node)
    }

    /// What the nodes would report over the scene's duration, by a statistical model and with no audio.
    ///
    /// They come in order of true time. Empty reports are included, and each node ends by going offline.
    pub fn reports(&self) -> impl Iterator<Item = Report> {
        Reports::new(&self.facts).flatten()
    }
}
