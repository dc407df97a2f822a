//! An alert of the rules as clients see it.

use tyto_common::geo::Anchor;
use tyto_common::time::Time;
use tyto_common::track::Fix;
use tyto_proto::v1;
use tyto_rules::{Alert, Evidence, SourceId};

/// What only the ledger knows is taken from the revision `before`.
pub(super) fn revise(before: &v1::Alert, alert: &Alert, anchor: Option<Anchor>) -> v1::Alert {
    let evidence = |evidence: &Evidence| v1::Evidence {
        node: evidence.node.to_string(),
        fix: evidence.position_m.map(|position_m| v1::Fix::new(&Fix { position_m, ..Fix::default() }, anchor)),
        compass_deg: evidence.compasses_deg[0].map(|degrees| degrees as f32),
        level_db: evidence.level_db.map(|level_db| level_db as f32),
        label: evidence.label.as_ref().map(Into::into),
    };
    let (track, event) = match &alert.place {
        Some((SourceId::Track(track), _)) => (Some(*track), None),
        Some((SourceId::Event(event), _)) => (None, Some(event.to_string())),
        None => (None, None),
    };
    let is_withdrawn = alert.withdrawn && before.state() == v1::AlertState::Open;
    v1::Alert {
        id: alert.id,
        state: if is_withdrawn { v1::AlertState::Withdrawn.into() } else { before.state },
        rule: alert.rule.clone(),
        message: alert.message.clone(),
        time_ns: alert.first.nanos(),
        last_ns: alert.last.nanos(),
        ongoing: alert.ongoing,
        late: alert.late,
        label: alert.label.as_ref().map(Into::into),
        level_db: alert.level_db.map(|level_db| level_db as f32),
        zone: alert.zone.clone(),
        fix: alert.place.as_ref().map(|(_, fix)| v1::Fix::new(fix, anchor)),
        track,
        event,
        evidence: alert.evidence.iter().map(evidence).collect(),
        ..*before
    }
}

/// The way back, for an alert of an earlier run.
pub(super) fn recall(alert: v1::Alert) -> Alert {
    let evidence = |evidence: v1::Evidence| Evidence {
        node: evidence.node.into(),
        position_m: evidence.fix.map(|fix| Fix::from(fix).position_m),
        compasses_deg: [evidence.compass_deg.map(f64::from), None],
        azimuth_deg: None,
        level_db: evidence.level_db.map(f64::from),
        label: evidence.label.as_ref().map(Into::into),
    };
    let source = alert.track.map(SourceId::Track).or(alert.event.as_deref().map(|id| SourceId::Event(id.into())));
    Alert {
        id: alert.id,
        withdrawn: alert.state() == v1::AlertState::Withdrawn,
        rule: alert.rule,
        zone: alert.zone,
        message: alert.message,
        first: Time::from_nanos(alert.time_ns),
        last: Time::from_nanos(alert.last_ns),
        ongoing: alert.ongoing,
        late: alert.late,
        label: alert.label.as_ref().map(Into::into),
        level_db: alert.level_db.map(f64::from),
        place: source.zip(alert.fix.map(Fix::from)),
        evidence: alert.evidence.into_iter().map(evidence).collect(),
    }
}
