//! The rules and zones in force: those of the configuration file, and those edited in the console.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tyto_rules::{DEAF_NODE, Rule, Zone};

use crate::store::Store;

/// Why a change was not made.
pub(super) enum Refusal {
    Invalid(String),
    NotStored(anyhow::Error),
}

/// A list, of which the file's entries cannot be edited and replace any others of their names.
struct Shelf<T> {
    /// The key of its document.
    key: &'static str,
    name: fn(&T) -> &str,
    fixed: Vec<T>,
    edited: Vec<T>,
}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> Shelf<T> {
    fn is_fixed(&self, entry: &T) -> bool {
        self.fixed.iter().any(|fixed| (self.name)(fixed) == (self.name)(entry))
    }

    fn all(&self) -> Vec<T> {
        self.edited.iter().filter(|entry| !self.is_fixed(entry)).chain(&self.fixed).cloned().collect()
    }

    fn replace(&mut self, mut all: Vec<T>, store: &Store) -> Result<(), Refusal> {
        if let Some(name) = self.fixed.iter().find(|fixed| !all.contains(fixed)).map(self.name) {
            return Err(Refusal::Invalid(format!("'{name}' is set in the configuration file, so change it there")));
        }
        all.retain(|entry| !self.is_fixed(entry));
        // What the file hides comes back if it is taken out of the file.
        all.extend(self.edited.iter().filter(|entry| self.is_fixed(entry)).cloned());
        store.put_document(self.key, &all).map_err(Refusal::NotStored)?;
        self.edited = all;
        Ok(())
    }
}

pub(super) struct Book {
    rules: Shelf<Rule>,
    zones: Shelf<Zone>,
}

impl Book {
    pub(super) fn open(store: &Store, rules: Vec<Rule>, zones: Vec<Zone>) -> anyhow::Result<Self> {
        let edited = store.document("rules")?.unwrap_or_else(Rule::defaults);
        let rules = Shelf::<Rule> { key: "rules", name: |rule| &rule.name, fixed: rules, edited };
        let edited = store.document("zones")?.unwrap_or_default();
        Ok(Self { rules, zones: Shelf { key: "zones", name: |zone| &zone.name, fixed: zones, edited } })
    }

    pub(super) fn rules(&self) -> Vec<Rule> {
        self.rules.all()
    }

    pub(super) fn zones(&self) -> Vec<Zone> {
        self.zones.all()
    }

    pub(super) fn set_rules(&mut self, rules: Vec<Rule>, store: &Store) -> Result<(), Refusal> {
        Rule::check_all(&rules).map_err(Refusal::Invalid)?;
        self.rules.replace(rules, store)
    }

    pub(super) fn set_zones(&mut self, zones: Vec<Zone>, store: &Store) -> Result<(), Refusal> {
        Zone::check_all(&zones).map_err(Refusal::Invalid)?;
        let before = self.zones();
        for rule in self.rules() {
            if let (None, Some(zone)) = (lacks_zone(&rule, &before), lacks_zone(&rule, &zones)) {
                return Err(Refusal::Invalid(format!("the rule '{}' still uses the zone '{zone}'", rule.name)));
            }
        }
        self.zones.replace(zones, store)
    }

    /// What keeps rules from alerting. `lacks_label` is asked in lower case.
    pub(super) fn warnings(&self, lacks_label: impl Fn(&str) -> bool) -> Vec<String> {
        let (mut rules, zones) = (self.rules(), self.zones());
        rules.retain(|rule| rule.enabled);
        let labels = BTreeSet::from_iter(rules.iter().flat_map(|rule| &rule.labels).map(|label| label.to_lowercase()));
        let lacking = labels.iter().filter(|&label| label != DEAF_NODE && lacks_label(label));
        let lacking = Vec::from_iter(lacking.map(|label| format!("'{label}'"))).join(" or ");
        let unheard = format!("No node offers the label {lacking}, so no rule can alert on that.");
        let homeless = rules.iter().filter_map(|rule| {
            Some(format!(
                "The rule '{}' cannot alert, since there is no zone '{}'.",
                rule.name,
                lacks_zone(rule, &zones)?
            ))
        });
        (!lacking.is_empty()).then_some(unheard).into_iter().chain(homeless).collect()
    }
}

fn lacks_zone<'a>(rule: &'a Rule, zones: &[Zone]) -> Option<&'a str> {
    rule.zone.as_deref().filter(|name| zones.iter().all(|zone| zone.name != *name))
}
