//! A table of the lasting sounds that only one node hears.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tyto_common::program;
use tyto_common::table::TableWriter;
use tyto_engine::Step;

pub(crate) struct Directions {
    name: String,
    table: TableWriter<File>,
}

impl Directions {
    pub(crate) fn create(path: &Path, inputs: &[PathBuf]) -> anyhow::Result<Self> {
        let header = ["time_s", "node", "compass_deg", "sigma_deg", "level_db", "label"];
        let table = TableWriter::new(program::create_output(path, inputs)?, &header)?;
        Ok(Self { name: path.display().to_string(), table })
    }

    pub(crate) fn write(&mut self, step: &Step) -> anyhow::Result<()> {
        for lone in &step.lone_bearings {
            self.table.value(Some(step.time)).text(&*lone.node).number(lone.compass_deg, 1).number(lone.sigma_deg, 1);
            self.table.number(lone.level_db, 1).text(lone.label.as_ref().map(|label| &*label.name));
            self.table.end_row().with_context(|| self.name.clone())?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> anyhow::Result<()> {
        self.table.flush().context(self.name)
    }
}
