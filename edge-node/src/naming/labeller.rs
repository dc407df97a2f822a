//! Labels a node's sounds on a thread of its own, so that a slow classifier loses labels and never delays a bearing.

use std::sync::mpsc::{self, Receiver, Sender};

use tyto_common::array::Array;
use tyto_common::report::{Name, Report};
use tyto_dsp::{Format, Pipeline};

use super::Naming;
use super::excerpts::{Excerpt, Excerpts};
use super::namer::Namer;

/// An excerpt is dropped if this many are not yet named. A lasting sound will be heard again, and an onset will not.
const MOST_AHEAD_OF_LASTING: usize = 3;
const MOST_AHEAD_OF_SUDDEN: usize = 10;

type Named = anyhow::Result<Vec<Report>>;

/// Runs a [`Pipeline`], and adds labels to its reports.
pub(crate) struct Labeller {
    node: Name,
    excerpts: Excerpts,
    to_name: Sender<Excerpt>,
    named: Receiver<Named>,
    unnamed: usize,
    /// Waits for every label, as audio that is not live can.
    pub(crate) is_patient: bool,
    dropped: u64,
    failed: u64,
}

impl Labeller {
    pub(crate) fn start(
        node: &Name,
        naming: &Naming,
        array: Array,
        format: Format,
        wave_speed_mps: f64,
    ) -> anyhow::Result<Self> {
        let mut namer = Namer::new(node.clone(), naming.clone(), array, format, wave_speed_mps);
        Self::start_with(node, format, move |excerpt| namer.name(&excerpt))
    }

    fn start_with(
        node: &Name,
        format: Format,
        name: impl FnMut(Excerpt) -> Named + Send + 'static,
    ) -> anyhow::Result<Self> {
        let ((to_name, waiting), (done, named)) = (mpsc::channel(), mpsc::channel());
        // On any other thread, the network's products would be shared out among all the cores, at a loss.
        let thread = rayon::ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "classifier".into()).build()?;
        thread.spawn(move || _ = waiting.into_iter().map(name).try_for_each(|reports| done.send(reports)));
        let (node, excerpts) = (node.clone(), Excerpts::new(format));
        Ok(Self { node, excerpts, to_name, named, unnamed: 0, is_patient: false, dropped: 0, failed: 0 })
    }

    /// As [`Pipeline::push`].
    pub(crate) fn push(&mut self, pipeline: &mut Pipeline, interleaved: &[f32], emit: &mut impl FnMut(Report)) {
        let mut reports = Vec::new();
        for piece in interleaved.chunks(self.excerpts.piece()) {
            pipeline.push(piece, &mut |report| reports.push(report));
            self.excerpts.record(piece);
            for report in reports.drain(..) {
                self.excerpts.note(&report, pipeline.now());
                emit(report);
            }
            self.exchange(pipeline, emit);
        }
    }

    /// As [`Pipeline::finish`]. The last labels come before the node goes offline.
    pub(crate) fn finish(mut self, pipeline: &mut Pipeline, emit: &mut impl FnMut(Report)) {
        let mut reports = Vec::new();
        pipeline.finish(&mut |report| reports.push(report));
        let offline = reports.pop();
        for report in reports {
            self.excerpts.note(&report, pipeline.now());
            emit(report);
        }
        self.excerpts.end();
        self.is_patient = true;
        self.exchange(pipeline, emit);
        offline.into_iter().for_each(emit);
    }

    /// Hands over the excerpts that are complete, and takes the labels that are ready.
    fn exchange(&mut self, pipeline: &Pipeline, emit: &mut impl FnMut(Report)) {
        self.collect(emit);
        let faulty = || pipeline.channel_faults().iter().map(|fault| fault.channel);
        while let Some(excerpt) = self.excerpts.take(pipeline.now(), faulty()) {
            let most_ahead = if excerpt.is_sudden { MOST_AHEAD_OF_SUDDEN } else { MOST_AHEAD_OF_LASTING };
            if self.unnamed < most_ahead && self.to_name.send(excerpt).is_ok() {
                self.unnamed += 1;
            } else if is_worth_saying(&mut self.dropped) {
                let Self { node, dropped, .. } = self;
                tracing::warn!("{node}: the classifier is behind, and has skipped {dropped} s of sound so far");
            }
            self.collect(emit);
        }
    }

    fn collect(&mut self, emit: &mut impl FnMut(Report)) {
        while self.unnamed > 0
            && let Some(named) = if self.is_patient { self.named.recv().ok() } else { self.named.try_recv().ok() }
        {
            self.unnamed -= 1;
            match named {
                Ok(reports) => reports.into_iter().for_each(&mut *emit),
                Err(error) if is_worth_saying(&mut self.failed) => {
                    tracing::warn!("{}: a sound got no label ({} so far): {error:#}", self.node, self.failed);
                }
                Err(_) => {}
            }
        }
    }
}

/// Counts a mishap. The first is said, then the tenth, the hundredth and so on.
fn is_worth_saying(count: &mut u64) -> bool {
    *count += 1;
    *count == 10u64.pow(count.ilog10())
}

#[cfg(test)]
mod tests {
    use tyto_common::report::Content;
    use tyto_common::time::Time;

    use super::*;

    #[test]
    fn a_classifier_that_is_stuck_delays_no_report_and_is_not_flooded() {
        let (node, format) = (Name::from("n"), Format { rate_hz: 8000, channels: 1 });
        let pipeline =
            || Pipeline::new(node.clone(), &Array::single(), format, Time::default(), &Default::default()).unwrap();
        let click_a_second = |frame: i32| (frame as f32).powi(2).sin() * if frame % 8000 > 7900 { 0.5 } else { 1e-3 };
        let audio: Vec<f32> = (0..30 * 8000).map(click_a_second).collect();
        let (release, stuck) = mpsc::channel::<()>();
        let name = move |excerpt: Excerpt| {
            _ = stuck.recv();
            let content = Content::Labels { sound: excerpt.targets[0].sounds[0], labels: Vec::new() };
            Ok(vec![Report { node: "n".into(), time: excerpt.time, content }])
        };
        let (mut labeller, mut labelled) = (Labeller::start_with(&node, format, name).unwrap(), pipeline());
        let (mut reports, mut plain) = (Vec::new(), Vec::new());
        labeller.push(&mut labelled, &audio, &mut |report| reports.push(report.content));
        pipeline().push(&audio, &mut |report| plain.push(report.content));
        assert_eq!(reports, plain);
        assert!(labeller.unnamed == MOST_AHEAD_OF_SUDDEN && labeller.dropped > 10);

        drop(release);
        labeller.finish(&mut labelled, &mut |report| reports.push(report.content));
        assert!(reports.iter().filter(|said| matches!(said, Content::Labels { .. })).count() >= MOST_AHEAD_OF_SUDDEN);
        assert_eq!(reports.last(), Some(&Content::Offline));
    }
}
