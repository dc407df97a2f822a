//! Times the queue in which connections wait to be read, by standing in it with a socket of its own.

use std::sync::Weak;
use std::time::Instant;

use tokio::net::UnixDatagram;
use tyto_common::report::REPORT_PERIOD;

use super::Intake;

/// Tells the intake of each wait, until that is dropped.
pub(super) fn keep_timing(intake: Weak<Intake>) -> std::io::Result<()> {
    let ((near, far), mut byte) = (UnixDatagram::pair()?, [0]);
    tokio::spawn(async move {
        loop {
            let due = Instant::now() + REPORT_PERIOD / 2;
            tokio::time::sleep_until(due.into()).await;
            // The reader goes first and finds nothing, so that only the runtime's poll of all its sockets can wake it.
            let passed = tokio::try_join!(biased; far.recv(&mut byte), near.send(&[0]));
            let (Ok(_), Some(intake)) = (passed, intake.upgrade()) else { return };
            intake.note_queue(due.elapsed());
        }
    });
    Ok(())
}
