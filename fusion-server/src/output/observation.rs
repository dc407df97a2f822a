//! A stored report as JSON objects, with the columns of an observations file.

use serde_json::{Value, json};
use tyto_common::observations::{Line, lines};
use tyto_common::table::rounded;
use tyto_proto::v1;

/// The node's known faults are taken out, as they were for the tracker.
pub(crate) fn observation_lines(observation: v1::Observation) -> anyhow::Result<Vec<Value>> {
    let correction = observation.correction();
    let mut report = observation.into_report().map_err(anyhow::Error::msg)?;
    correction.apply(&mut report);
    let short = |number: Option<f64>, decimals| number.map(|number| rounded(number, decimals));
    let object = |Line { kind, direction, sound, onset }: Line| {
        json!({
            "type": "observation",
            "time_s": report.time.seconds(),
            "node": &*report.node,
            "kind": kind,
            "azimuth_deg": short(direction.map(|it| it.azimuth.degrees()), 2),
            "elevation_deg": short(direction.and_then(|it| it.elevation_deg), 2),
            "sigma_deg": short(direction.and_then(|it| it.sigma_deg), 2),
            "elevation_sigma_deg": short(direction.and_then(|it| it.elevation_sigma_deg), 2),
            "axis_deg": short(direction.and_then(|it| Some(it.axis?.degrees())), 2),
            "level_db": short(sound.level_db, 1),
            "sound": sound.id,
            "label": sound.label.as_ref().map(|label| &*label.name),
            "confidence": short(sound.label.as_ref().map(|label| label.confidence), 3),
            "time_sigma_s": short(onset.and_then(|onset| onset.time_sigma_s), 9),
            "event": onset.and_then(|onset| onset.event.as_deref()),
            "held": direction.is_some_and(|it| it.is_held).then_some(1),
        })
    };
    Ok(lines(&report.content).into_iter().map(object).collect())
}
