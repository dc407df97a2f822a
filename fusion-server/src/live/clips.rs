//! Asks the nodes that offer clips for the sound of each alert, and keeps it for a while.
//!
//! Clips are plain files beside the history, so that one which has expired is not left behind in a database's pages.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tyto_common::program::create_private_folder;
use tyto_common::report::Name;
use tyto_common::time::Time;
use tyto_proto::{CLIP_RATE_HZ, LONGEST_CLIP, v1};
use tyto_rules::{Alert, DEAF_NODE};

/// A clip starts this long before its sound.
const LEAD: Duration = Duration::from_secs(1);
/// A node no longer has a sound that is older than this.
const REMEMBERED: Duration = Duration::from_secs(25);
/// A clip that has not come by then is given up.
const COMES_WITHIN: Duration = Duration::from_secs(180);
/// The most clips that are kept, of 160 kB each, and that are awaited from one node.
const MAX_CLIPS: (usize, usize) = (1000, 4);
const MAX_BYTES: usize = 2 * CLIP_RATE_HZ as usize * (LONGEST_CLIP.as_secs() as usize + 1);

struct Awaited {
    request: v1::ClipRequest,
    is_asked: bool,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct State {
    /// By the nodes that offer clips.
    awaited: HashMap<Name, Vec<Awaited>>,
    last_alert: u64,
    /// When each came, by alert.
    kept: BTreeMap<u64, Time>,
}

/// It asks for nothing until it has been [opened](Self::open).
#[derive(Default)]
pub(crate) struct Clips {
    /// The folder, and how long a clip stays there.
    shelf: OnceLock<(PathBuf, Duration)>,
    state: Mutex<State>,
}

fn wav(bytes: &[u8]) -> hound::Result<Vec<u8>> {
    let sample_format = hound::SampleFormat::Int;
    let spec = hound::WavSpec { channels: 1, sample_rate: CLIP_RATE_HZ, bits_per_sample: 16, sample_format };
    let mut file = Cursor::new(Vec::new());
    let mut writer = hound::WavWriter::new(&mut file, spec)?;
    bytes.as_chunks().0.iter().try_for_each(|&pair| writer.write_sample(i16::from_le_bytes(pair)))?;
    writer.finalize()?;
    Ok(file.into_inner())
}

impl Clips {
    /// Takes up the clips that are in a server's folder.
    pub(crate) fn open(&self, data: &Path, hours: f64) -> anyhow::Result<()> {
        ensure!((0.0..=8760.0).contains(&hours), "clips cannot be kept for {hours} hours; give 0 to 8760");
        let folder = data.join("clips");
        for entry in std::fs::read_dir(&folder).into_iter().flatten() {
            let entry = entry?;
            if let Some(alert) = entry.file_name().to_str().and_then(|name| name.strip_suffix(".wav")?.parse().ok()) {
                self.state.lock().kept.insert(alert, entry.metadata()?.modified()?.into());
            }
        }
        self.shelf.get_or_init(|| (folder, Duration::from_secs_f64(hours * 3600.0)));
        Ok(())
    }

    fn path(&self, alert: u64) -> Option<PathBuf> {
        self.shelf.get().map(|(folder, _)| folder.join(format!("{alert}.wav")))
    }

    /// A node has connected. What it was sending before starts again.
    pub(super) fn greet(&self, node: &Name, offers_clips: bool) {
        let awaited = &mut self.state.lock().awaited;
        let before = awaited.remove(node).unwrap_or_default();
        if offers_clips && self.shelf.get().is_some_and(|(_, life)| !life.is_zero()) {
            let again = before.into_iter().map(|it| Awaited { is_asked: false, bytes: Vec::new(), ..it });
            awaited.insert(node.clone(), again.collect());
        }
    }

    /// For each new alert of a sound, picks the node that heard it best among those that offer clips.
    pub(crate) fn take_alerts(&self, alerts: &[Alert], now: Time) {
        let State { awaited, last_alert, kept } = &mut *self.state.lock();
        let (seen, is_sound) = (*last_alert, |it: &Alert| it.label.as_ref().is_none_or(|it| *it.name != *DEAF_NODE));
        for alert in alerts.iter().filter(|alert| alert.id > seen && is_sound(alert) && !kept.contains_key(&alert.id)) {
            *last_alert = alert.id.max(*last_alert);
            let from = (alert.first - LEAD).max(alert.last + LEAD - LONGEST_CLIP);
            let has_room = |node: &&Name| awaited.get(*node).is_some_and(|list| list.len() < MAX_CLIPS.1);
            let node = alert.evidence.iter().map(|evidence| &evidence.node).find(has_room);
            if let Some(list) = node.filter(|_| now < from + REMEMBERED).and_then(|node| awaited.get_mut(node)) {
                let request =
                    v1::ClipRequest { alert: alert.id, from_ns: from.nanos(), to_ns: (from + LONGEST_CLIP).nanos() };
                list.push(Awaited { request, is_asked: false, bytes: Vec::new() });
            }
        }
    }

    pub(super) fn next_request(&self, node: &Name) -> Option<v1::ClipRequest> {
        let mut state = self.state.lock();
        let awaited = state.awaited.get_mut(node)?.iter_mut().find(|awaited| !awaited.is_asked)?;
        awaited.is_asked = true;
        Some(awaited.request)
    }

    /// Gives a clip once it is whole. A piece that was not asked of this node is ignored.
    pub(super) fn take_piece(&self, node: &Name, piece: &v1::ClipPiece) -> Option<Vec<u8>> {
        let mut state = self.state.lock();
        let list = state.awaited.get_mut(node)?;
        let index = list.iter().position(|awaited| awaited.request.alert == piece.alert)?;
        let bytes = &mut list[index].bytes;
        bytes.extend(piece.samples.iter().take(MAX_BYTES - bytes.len()));
        piece.is_last.then(|| list.remove(index).bytes)
    }

    /// Waits for the disk.
    pub(super) fn keep(&self, alert: u64, bytes: &[u8], now: Time) -> anyhow::Result<()> {
        let ((folder, _), path) = self.shelf.get().zip(self.path(alert)).context("no clips are kept")?;
        create_private_folder(folder)?;
        std::fs::write(&path, wav(bytes)?).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        self.state.lock().kept.insert(alert, now);
        Ok(())
    }

    /// Waits for the disk. Call it every few seconds.
    pub(crate) fn expire(&self, now: Time) {
        let Some(&(_, life)) = self.shelf.get() else { return };
        let mut state = self.state.lock();
        let is_due = |awaited: &Awaited| now < Time::from_nanos(awaited.request.to_ns) + COMES_WITHIN;
        state.awaited.values_mut().for_each(|list| list.retain(is_due));
        let excess = state.kept.len().saturating_sub(MAX_CLIPS.0);
        // One that seems to come from the future was kept while the clock was wrong.
        let is_over = |came: Time| now.seconds_since(came).abs() >= life.as_secs_f64();
        let doomed = state.kept.iter().enumerate().filter(|&(index, (_, &came))| index < excess || is_over(came));
        let doomed = Vec::from_iter(doomed.map(|(_, (&alert, _))| alert));
        drop(state);
        for alert in doomed {
            match self.path(alert).map_or(Ok(()), std::fs::remove_file) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!("the clip of alert {alert} has expired, but cannot be removed: {error}");
                }
                _ => {}
            }
            self.state.lock().kept.remove(&alert);
        }
    }

    /// The alerts that have one.
    pub(crate) fn alerts(&self) -> Vec<u64> {
        self.state.lock().kept.keys().copied().collect()
    }

    /// As a WAV file. Waits for the disk.
    pub(crate) fn read(&self, alert: u64) -> io::Result<Option<Vec<u8>>> {
        let is_kept = self.state.lock().kept.contains_key(&alert);
        self.path(alert).filter(|_| is_kept).map(std::fs::read).transpose()
    }
}

#[cfg(test)]
mod tests {
    use tyto_common::program::now;
    use tyto_rules::Evidence;

    use super::*;

    #[test]
    fn a_clip_is_taken_only_from_the_node_that_was_asked_and_expires_after_a_restart_too() {
        let (data, clips, time) = (tempfile::tempdir().unwrap(), Clips::default(), now());
        let [shy, gate, barn] = ["shy", "gate", "barn"].map(Name::from);
        clips.open(data.path(), 1.0).unwrap();
        [(&shy, false), (&gate, true), (&barn, true)].into_iter().for_each(|(node, offers)| clips.greet(node, offers));
        let evidence = [&shy, &gate, &barn].map(|node| Evidence { node: node.clone(), ..Evidence::default() }).into();
        let alert = [Alert { id: 7, first: time, last: time, evidence, ..Alert::default() }];
        (0..2).for_each(|_| clips.take_alerts(&alert, time));
        assert_eq!([&shy, &barn, &gate, &gate].map(|it| clips.next_request(it).is_some()), [false, false, true, false]);

        let piece = v1::ClipPiece { alert: 7, samples: vec![1; 2 * MAX_BYTES], is_last: true };
        assert_eq!([&shy, &barn].map(|node| clips.take_piece(node, &piece)), [None, None]);
        clips.keep(7, &clips.take_piece(&gate, &piece).unwrap(), time).unwrap();

        let clips = Clips::default();
        clips.open(data.path(), 1.0).unwrap();
        clips.expire(time.plus_seconds(3500.0));
        assert_eq!(clips.read(7).unwrap().unwrap().len(), 44 + MAX_BYTES);
        clips.expire(time.plus_seconds(3700.0));
        assert_eq!((clips.alerts(), std::fs::read_dir(data.path().join("clips")).unwrap().count()), (vec![], 0));
    }
}
