//! The signal pipeline as the commands use it: set up from a user's options, with its troubles logged.

use anyhow::anyhow;
use tyto_audio::AudioFile;
use tyto_common::air;
use tyto_common::array::Array;
use tyto_common::report::{Name, Report};
use tyto_common::time::Time;
use tyto_dsp::{ChannelFault, Format, Pipeline, Settings};

use crate::naming::{Labeller, Naming};
use crate::presets;

pub(crate) const NO_SIGNAL: &str = "no signal: the samples never change. Look for a muted mixer (alsamixer), or \
    firmware that gives only processed channels";
pub(crate) const OVERDRIVEN: &str = "the audio clips, which makes false bearings and hides onsets; lower the gain";

pub(crate) fn format_of(audio: &AudioFile) -> Format {
    Format { rate_hz: audio.rate_hz(), channels: audio.channels() }
}

/// How to listen. `run` and `observe` take the same options.
#[derive(clap::Args, Clone, Default)]
pub(crate) struct HearingArgs {
    /// An array file or a preset's name [default: one microphone]
    #[arg(long)]
    pub(crate) array: Option<String>,
    /// The air's temperature in Celsius [default: 20]
    #[arg(long, value_name = "CELSIUS", allow_negative_numbers = true)]
    pub(crate) temperature: Option<f64>,
    /// The speed of sound in m/s, instead of a temperature
    #[arg(long, value_name = "M/S", conflicts_with = "temperature")]
    pub(crate) wave_speed: Option<f64>,
    /// How directions are found: vote, srp, gcc, music or das [default: vote]
    #[arg(long, value_name = "NAME")]
    pub(crate) method: Option<String>,
    /// Give no bearings from this sector: two azimuths in degrees, counter-clockwise, as in 350:20. May be repeated
    #[arg(long, value_name = "FROM:TO", allow_hyphen_values = true)]
    pub(crate) mask: Option<Vec<String>>,
}

/// How a node listens.
#[derive(Clone, Default)]
pub struct Hearing {
    /// Its microphones, if the user named them.
    pub array: Option<Array>,
    /// Its signal processing.
    pub settings: Settings,
    /// Without this, its sounds get no labels.
    pub naming: Option<Naming>,
}

impl HearingArgs {
    pub(crate) fn resolve(&self) -> anyhow::Result<Hearing> {
        let wave_speed_mps = air::wave_speed_mps(self.temperature, self.wave_speed).map_err(|cause| anyhow!(cause))?;
        let method = self.method.as_deref().map(str::parse).transpose().map_err(|cause: String| anyhow!(cause))?;
        let masks = self.mask.iter().flatten().map(|sector| sector.parse().map_err(|cause: String| anyhow!(cause)));
        let settings =
            Settings { wave_speed_mps, method: method.unwrap_or_default(), masks: masks.collect::<Result<_, _>>()? };
        Ok(Hearing { array: self.array.as_deref().map(presets::resolve).transpose()?, settings, naming: None })
    }
}

/// One node's pipeline on one stream of audio.
pub(crate) struct Listener {
    node: Name,
    pipeline: Pipeline,
    labeller: Option<Labeller>,
    faults: Vec<ChannelFault>,
}

impl Listener {
    pub(crate) fn new(node: &Name, hearing: &Hearing, format: Format, start: Time) -> anyhow::Result<Self> {
        if hearing.array.is_none() && format.channels > 1 {
            let channels = format.channels;
            tracing::warn!("{node}: only the first of {channels} channels is used; give --array to get directions");
        }
        let array = hearing.array.clone().unwrap_or_else(Array::single);
        if let Some(fault) = presets::firmware_fault(&array, format.channels) {
            tracing::warn!("{node}: {fault}");
        }
        let pipeline = Pipeline::new(node.clone(), &array, format, start, &hearing.settings)?;
        let label = |naming| Labeller::start(node, naming, array, format, hearing.settings.wave_speed_mps);
        let labeller = hearing.naming.as_ref().map(label).transpose()?;
        Ok(Self { node: node.clone(), pipeline, labeller, faults: Vec::new() })
    }

    /// Whether the audio can wait for the classifier, so that no label is lost. At first it cannot.
    pub(crate) fn set_patient(&mut self, is_patient: bool) {
        self.labeller.iter_mut().for_each(|labeller| labeller.is_patient = is_patient);
    }

    pub(crate) fn push(&mut self, interleaved: &[f32], emit: &mut impl FnMut(Report)) {
        let (was_deaf, was_overdriven) = (self.pipeline.is_deaf(), self.was_overdriven());
        match &mut self.labeller {
            Some(labeller) => labeller.push(&mut self.pipeline, interleaved, emit),
            None => self.pipeline.push(interleaved, emit),
        }
        let (node, faults) = (&self.node, self.pipeline.channel_faults());
        match (was_deaf, self.pipeline.is_deaf()) {
            (false, true) => tracing::warn!("{node}: {NO_SIGNAL}"),
            (true, false) => tracing::info!("{node}: there is sound again"),
            _ => {}
        }
        if self.was_overdriven() && !was_overdriven {
            tracing::warn!("{node}: {OVERDRIVEN}");
        }
        if faults != self.faults {
            for fault in faults.iter().filter(|fault| !self.faults.contains(fault)) {
                tracing::warn!("{node}: {fault}");
            }
            for old in self.faults.iter().filter(|old| faults.iter().all(|fault| fault.channel != old.channel)) {
                tracing::info!("{node}: channel {} is in use again", old.channel);
            }
            self.faults = faults.to_vec();
        }
    }

    /// See [`Pipeline::resync`].
    pub(crate) fn resync(&mut self, time: Time) {
        self.pipeline.resync(time);
    }

    /// See [`Pipeline::was_overdriven`].
    pub(crate) fn was_overdriven(&self) -> bool {
        self.pipeline.was_overdriven()
    }

    /// The channels that are left out now.
    pub(crate) fn faults(&self) -> &[ChannelFault] {
        &self.faults
    }

    /// Gives the last reports, and says that the node is offline.
    pub(crate) fn finish(mut self, emit: &mut impl FnMut(Report)) {
        match self.labeller {
            Some(labeller) => labeller.finish(&mut self.pipeline, emit),
            None => self.pipeline.finish(emit),
        }
    }
}
