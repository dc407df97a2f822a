//! The columns of alerts.

use serde_json::Value;
use tyto_proto::v1;

use super::record::{Cell, Record};

/// An alert's line, with its evidence cut down to the nodes' names.
pub(crate) struct AlertRecord(Value);

impl AlertRecord {
    pub(crate) fn new(alert: &v1::Alert) -> Self {
        let mut line = super::lines::alert(alert);
        line["heard_by"] = Vec::from_iter(alert.evidence.iter().map(|evidence| &*evidence.node)).join(" ").into();
        Self(line)
    }
}

impl Record for AlertRecord {
    #[rustfmt::skip]
    const COLUMNS: &[&str] = &[
        "time_s", "alert", "state", "rule", "message", "last_s", "raised_s", "late", "label", "confidence", "level_db",
        "zone", "x_m", "y_m", "z_m", "track", "event", "node", "compass_deg", "heard_by",
    ];

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        Self::COLUMNS.iter().map(|&column| match &self.0[column] {
            Value::String(text) => Cell::Text(text),
            Value::Bool(is) => Cell::Text(if *is { "yes" } else { "no" }),
            value => value.as_u64().map_or(Cell::maybe(value.as_f64(), 3), Cell::Count),
        })
    }
}
