//! Finds calls as patches of the spectrogram that stand above the noise.

use std::ops::Range;

use tyto_common::time::Time;

use super::Call;
use super::recording::{Recording, Take};

/// A patch holds the cells this many times above the noise, and must somewhere reach the second.
const EDGE: f32 = 5.0;
const CORE: f32 = 20.0;
/// A patch ends 20 dB below its loudest cell, so that neither its echoes nor a fainter bird join it.
const DEPTH: f32 = 0.01;
/// Notes this close together are one call.
const GAP_S: f64 = 0.08;
/// A shorter patch is a click, and a longer one is cut this far either side of its loudest cell.
const MIN_LENGTH_S: f64 = 0.045;
const REACH_S: f64 = 1.5;
/// The lowest band holds wind and rumble.
const FIRST_BAND: usize = 1;
/// Of one node's calls in a round, the loudest so many are timed.
const MAX_CALLS: usize = 32;

/// The calls that are loudest within `round`, at any node, loudest first.
pub(super) fn find(recordings: &mut [Recording], round: &Range<Time>) -> Vec<Call> {
    let mut found = Vec::new();
    for (node, recording) in recordings.iter_mut().enumerate() {
        for take in &mut recording.takes {
            take.analyse();
            found.extend(patches(take, round).map(|(power, call)| (power, Call { heard_at: Some(node), ..call })));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().map(|(_, call)| call).collect()
}

/// Grows a patch from each loud cell in turn. What lies under a patch, echoes included, starts no other.
fn patches(take: &Take, round: &Range<Time>) -> impl Iterator<Item = (f32, Call)> {
    let (bands, powers) = (take.bands, &take.powers);
    let above =
        move |cell: usize, times: f32| cell % bands >= FIRST_BAND && powers[cell] > times * take.noise[cell % bands];
    let mut cores: Vec<usize> = (0..powers.len()).filter(|&cell| above(cell, CORE)).collect();
    cores.sort_by(|&a, &b| powers[b].total_cmp(&powers[a]));
    let [gap, reach, least] = [GAP_S, REACH_S, MIN_LENGTH_S].map(|seconds| (seconds / take.frame_s()).round() as usize);
    let mut seen = vec![false; powers.len()];
    let grow = move |core: usize| {
        if std::mem::replace(&mut seen[core], true) {
            return None;
        }
        let (centre, mut stack) = (core / bands, vec![core]);
        let (mut frames, mut band, mut skirt) = (centre..centre + 1, core % bands..core % bands + 1, false);
        let allowed = centre.saturating_sub(reach)..(centre + reach).min(take.frames());
        let mut own = std::collections::HashSet::from([core]);
        while let Some(cell) = stack.pop() {
            let (frame, row) = (cell / bands, cell % bands);
            frames = frames.start.min(frame)..frames.end.max(frame + 1);
            band = band.start.min(row)..band.end.max(row + 1);
            for near_frame in frame.saturating_sub(gap).max(allowed.start)..(frame + gap + 1).min(allowed.end) {
                for near in (row.saturating_sub(1)..(row + 2).min(bands)).map(|row| near_frame * bands + row) {
                    if !above(near, EDGE) || powers[near] < DEPTH * powers[core] {
                        continue;
                    }
                    if !std::mem::replace(&mut seen[near], true) {
                        own.insert(near);
                        stack.push(near);
                    } else if near_frame.abs_diff(frame) <= 1 && cell == core && !own.contains(&near) {
                        skirt = true;
                    }
                }
            }
        }
        let band_hz = band.start as f64 * take.band_width_hz()..band.end as f64 * take.band_width_hz();
        let wanted = !skirt && frames.len() >= least && round.contains(&take.span_of(centre..centre).end);
        wanted.then(|| (powers[core], Call { span: take.span_of(frames), band_hz, ..Call::default() }))
    };
    cores.into_iter().filter_map(grow).take(MAX_CALLS)
}
