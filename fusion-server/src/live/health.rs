//! Puts into words what a node says of itself.

use tyto_proto::v1;

use super::board::Concern;

/// So many of a node's troubles are shown, and so many letters of each.
const MAX_TROUBLES: (usize, usize) = (10, 400);
/// A system clock that is further off than this is named, though it does no harm.
const FAR_OFF_S: f64 = 1.0;

/// Each concern that a node's health speaks to, with its problem if it has one.
pub(super) fn problems(health: &v1::Health) -> [(Concern, Option<String>); 4] {
    let &v1::Health { clock_ahead_s, follows_server, dropped, lacks_model, .. } = health;
    let clock = (follows_server && clock_ahead_s.abs() > FAR_OFF_S).then(|| {
        let side = if clock_ahead_s > 0.0 { "ahead of" } else { "behind" };
        format!("its own clock is {:.0} s {side} the server's, so its times follow the server's", clock_ahead_s.abs())
    });
    let plain = |words: &String| -> String {
        words.chars().take(MAX_TROUBLES.1).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
    };
    let troubles = Vec::from_iter(health.troubles.iter().take(MAX_TROUBLES.0).map(plain));
    [
        (Concern::OwnClock, clock),
        (
            Concern::Model,
            lacks_model.then(|| "it has no model, so it can name no threat: run fetch-model on it".into()),
        ),
        (Concern::Loss, (dropped > 0).then(|| format!("it has lost {dropped} reports to a full or damaged spool"))),
        (Concern::Troubles, (!troubles.is_empty()).then(|| troubles.join("; "))),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_well_node_has_no_problem_and_a_wordy_one_is_cut_short() {
        assert!(problems(&v1::Health::default()).iter().all(|(_, problem)| problem.is_none()));
        let health = v1::Health { troubles: vec!["é\n".repeat(1000); 100], ..v1::Health::default() };
        let words = problems(&health)[3].1.clone().unwrap();
        assert!(words.chars().count() < 4100 && !words.contains('\n'));
    }
}
