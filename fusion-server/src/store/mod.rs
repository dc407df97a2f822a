//! The history, in one SQLite file. Every call blocks until it is done.

mod batch;
mod query;
mod retention;
#[cfg(test)]
mod tests;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use parking_lot::FairMutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Transaction};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tyto_common::program::create_private_folder;
use tyto_common::site::Site;

use crate::change::SiteRows;
pub(crate) use batch::{Batch, Boot};
pub(crate) use query::Row;
pub use retention::Retention;

const FILE_NAME: &str = "history.sqlite";
/// SQLite's `user_version` counts those that have been applied. Add to the list, and never change an entry.
const MIGRATIONS: &[M] = &[M::up(include_str!("1.sql"))];

/// A server's history and settings.
pub struct Store {
    connection: FairMutex<Connection>,
    /// So that reads and commits never wait for each other.
    reader: Option<FairMutex<Connection>>,
    /// What the latest query has left for its next page.
    kept: FairMutex<query::Kept>,
    /// Held for as long as this server has the folder.
    _lock: Option<File>,
}

/// The site, and the nodes file that it was last made from.
#[derive(Default)]
pub(crate) struct StoredSite {
    pub(crate) file: Site,
    pub(crate) site: Site,
}

/// How many migrations the file has had.
fn schema(connection: &Connection) -> anyhow::Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    anyhow::ensure!(version as usize <= MIGRATIONS.len(), "a newer Tyto has written it, with schema {version}");
    Ok(version as usize)
}

fn reader(folder: &Path) -> rusqlite::Result<FairMutex<Connection>> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Connection::open_with_flags(folder.join(FILE_NAME), flags).map(FairMutex::new)
}

/// A column that holds a message.
pub(crate) fn decoded<M: prost::Message + Default>(row: &rusqlite::Row, column: usize) -> rusqlite::Result<M> {
    let damaged =
        |error| rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Blob, Box::new(error));
    M::decode(row.get_ref(column)?.as_blob()?).map_err(damaged)
}

impl Store {
    /// Opens the store in a folder, making either if need be. Only one server may have it at a time.
    pub fn open(folder: &Path) -> anyhow::Result<Arc<Self>> {
        let open = || {
            // It tells when a site is empty.
            create_private_folder(folder)?;
            let lock = File::create(folder.join("server.lock"))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another server is using it; give each its own --data"),
                locked => locked?,
            }
            let connection = Self::prepared(Connection::open(folder.join(FILE_NAME))?)?;
            Ok(Arc::new(Self { reader: Some(reader(folder)?), _lock: Some(lock), ..Self::on(connection) }))
        };
        open().with_context(|| format!("cannot keep the history in {}", folder.display()))
    }

    /// Opens a store that a server may be using.
    pub(crate) fn open_to_read(folder: &Path) -> anyhow::Result<Self> {
        let open = || {
            anyhow::ensure!(folder.join(FILE_NAME).exists(), "there is none; give the server's --data");
            let connection = reader(folder)?;
            let is_current = schema(&connection.lock())? == MIGRATIONS.len();
            anyhow::ensure!(is_current, "an older Tyto has written it; start the server once to bring it up to date");
            Ok(Self::on(connection))
        };
        open().with_context(|| format!("cannot read the history in {}", folder.display()))
    }

    /// The files that the store in a folder is made of.
    pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
        ["", "-wal", "-shm"].map(|ending| folder.join(format!("{FILE_NAME}{ending}"))).into()
    }

    /// A store that vanishes with the program, however that ends.
    pub fn temporary() -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self::on(Self::prepared(Connection::open("")?)?)))
    }

    fn on(connection: FairMutex<Connection>) -> Self {
        Self { connection, reader: None, kept: FairMutex::default(), _lock: None }
    }

    fn prepared(mut connection: Connection) -> anyhow::Result<FairMutex<Connection>> {
        if schema(&connection)? == 0 {
            connection.pragma_update(None, "auto_vacuum", "incremental")?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = wal; PRAGMA synchronous = full; PRAGMA journal_size_limit = 16000000;",
        )?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(FairMutex::new(connection))
    }

    /// Other reads wait meanwhile, so keep it short.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        Ok(read(&self.reader.as_ref().unwrap_or(&self.connection).lock())?)
    }

    /// All of it is on the disk when this succeeds, and none of it when this fails.
    pub(crate) fn write<T>(&self, write: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction()?;
        let written = write(&transaction)?;
        transaction.commit()?;
        Ok(written)
    }

    /// What was last put under this key.
    pub(crate) fn document<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        let sql = "SELECT body FROM documents WHERE key = ?";
        let body: Option<String> = self.read(|db| db.query_row(sql, [key], |row| row.get(0)).optional())?;
        body.map(|body| serde_json::from_str(&body)).transpose().with_context(|| format!("the stored {key}"))
    }

    /// Keeps a setting, as JSON.
    pub fn put_document(&self, key: &str, document: &impl Serialize) -> anyhow::Result<()> {
        let body = serde_json::to_string(document)?;
        self.write(|db| db.execute("REPLACE INTO documents VALUES (?, ?)", (key, body))).map(drop)
    }

    pub(crate) fn site(&self) -> anyhow::Result<StoredSite> {
        let [file, site]: [SiteRows; 2] = self.document("site")?.unwrap_or_default();
        Ok(StoredSite { file: file.into(), site: site.into() })
    }

    pub(crate) fn put_site(&self, stored: &StoredSite) -> anyhow::Result<()> {
        self.put_document("site", &[&stored.file, &stored.site].map(SiteRows::from))
    }
}
