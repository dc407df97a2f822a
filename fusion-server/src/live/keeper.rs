//! The running server's site: each edit is stored, and then told to all who need it.

use std::sync::Arc;

use parking_lot::Mutex;
use tyto_common::site::Site;

use super::board::Board;
use super::intake::Intake;
use crate::change::{Change, changed};
use crate::site::{are_alike, in_frame_of, merged};
use crate::store::{Store, StoredSite};

pub(crate) struct Keeper {
    /// Locked for the whole of an edit.
    stored: Mutex<StoredSite>,
    store: Arc<Store>,
    board: Arc<Board>,
    pub(crate) intake: Arc<Intake>,
}

/// The site to start with. A `file` without nodes stands for the last one that was given.
pub(super) fn starting_site(store: &Store, file: Site) -> anyhow::Result<StoredSite> {
    let last = store.site()?;
    if file.nodes.is_empty() {
        return Ok(last);
    }
    let file = in_frame_of(&last.file, file);
    let stored = StoredSite { site: merged(&last.file, &file, &last.site), file };
    if !are_alike(&stored.site, &stored.file) {
        tracing::info!("the console's edits hold over the nodes file; `tyto-fusion export nodes` prints the result");
    }
    if let Some((was, is)) = last.file.anchor.zip(stored.file.anchor) {
        let ([x_m, y_m], [was_x_m, was_y_m, _]) = (is.to_site_m(was.place), was.position_m);
        let shift_m = (x_m - was_x_m).hypot(y_m - was_y_m);
        if shift_m > 1.0 {
            tracing::warn!("the site's origin has moved by {shift_m:.0} m, so check the zones and the floor plan");
        }
    }
    // With a full disk the server must still start. The same merge is then made again the next time.
    if let Err(error) = store.put_site(&stored) {
        tracing::warn!("the nodes cannot be stored: {error:#}");
    }
    Ok(stored)
}

impl Keeper {
    pub(super) fn new(stored: StoredSite, store: Arc<Store>, board: Arc<Board>, intake: Arc<Intake>) -> Self {
        Self { stored: Mutex::new(stored), store, board, intake }
    }

    pub(crate) fn site(&self) -> Site {
        self.stored.lock().site.clone()
    }

    /// Makes all the changes that `plan` gives, or none. The outer error is the store's, and the inner one the plan's.
    pub(crate) fn edit<E>(&self, plan: impl FnOnce(&Site) -> Result<Vec<Change>, E>) -> anyhow::Result<Result<(), E>> {
        let mut stored = self.stored.lock();
        let changes = match plan(&stored.site) {
            Ok(changes) => changes,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let edited = StoredSite { file: stored.file.clone(), site: changed(&stored.site, &changes) };
        self.store.put_site(&edited)?;
        self.board.set_site(&edited.site);
        self.intake.change(changes);
        *stored = edited;
        Ok(Ok(()))
    }
}
