//! The history, in one SQLite file. Every call blocks until it is done.

use std::fs::{DirBuilder, File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use parking_lot::{FairMutex, FairMutexGuard};
use rusqlite::{Connection, OptionalExtension, Transaction};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FILE_NAME: &str = "history.sqlite";
/// SQLite's `user_version` counts those that have been applied. Add to the list, and never change an entry.
const MIGRATIONS: &[M] = &[M::up(include_str!("1.sql"))];

/// A server's history and settings.
pub struct Store {
    connection: FairMutex<Connection>,
    /// Held for as long as this server has the folder.
    _lock: Option<File>,
}

impl Store {
    /// Opens the store in a folder, making either if need be. Only one server may have it at a time.
    pub fn open(folder: &Path) -> anyhow::Result<Arc<Self>> {
        let open = || {
            let mut builder = DirBuilder::new();
            // It tells when a site is empty.
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(folder)?;
            let lock = File::create(folder.join("server.lock"))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another server is using it; give each its own --data"),
                locked => locked?,
            }
            Self::new(Connection::open(folder.join(FILE_NAME))?, Some(lock))
        };
        open().with_context(|| format!("cannot keep the history in {}", folder.display()))
    }

    /// A store that vanishes with the program, however that ends.
    pub fn temporary() -> anyhow::Result<Arc<Self>> {
        Self::new(Connection::open("")?, None)
    }

    fn new(mut connection: Connection, lock: Option<File>) -> anyhow::Result<Arc<Self>> {
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        anyhow::ensure!(version as usize <= MIGRATIONS.len(), "a newer Tyto has written it, with schema {version}");
        if version == 0 {
            connection.pragma_update(None, "auto_vacuum", "incremental")?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = wal; PRAGMA synchronous = full; PRAGMA journal_size_limit = 16000000;",
        )?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(Arc::new(Self { connection: FairMutex::new(connection), _lock: lock }))
    }

    fn connection(&self) -> FairMutexGuard<'_, Connection> {
        self.connection.lock()
    }

    /// Everything else waits meanwhile, so keep it short.
    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        Ok(read(&self.connection())?)
    }

    /// All of it is on the disk when this succeeds, and none of it when this fails.
    pub fn write<T>(&self, write: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        let mut connection = self.connection();
        let transaction = connection.transaction()?;
        let written = write(&transaction)?;
        transaction.commit()?;
        Ok(written)
    }

    /// What was last put under this key.
    pub fn document<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        let sql = "SELECT body FROM documents WHERE key = ?";
        let body: Option<String> = self.read(|db| db.query_row(sql, [key], |row| row.get(0)).optional())?;
        body.map(|body| serde_json::from_str(&body)).transpose().with_context(|| format!("the stored {key}"))
    }

    /// Keeps a setting, as JSON.
    pub fn put_document(&self, key: &str, document: &impl Serialize) -> anyhow::Result<()> {
        let body = serde_json::to_string(document)?;
        self.write(|db| db.execute("REPLACE INTO documents VALUES (?, ?)", (key, body))).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(folder: &Path) -> String {
        format!("{:#}", Store::open(folder).err().unwrap())
    }

    #[test]
    fn a_folder_serves_one_server_at_a_time_and_keeps_its_documents() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        store.put_document("'; DROP TABLE documents", &[1, 2]).unwrap();
        assert!(refusal(folder.path()).contains("another server is using it"));
        drop(store);
        let store = Store::open(folder.path()).unwrap();
        assert_eq!(store.document("'; DROP TABLE documents").unwrap(), Some([1, 2]));
        assert_eq!(store.document::<u8>("other").unwrap(), None);
    }

    #[test]
    fn a_newer_schema_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        Store::open(folder.path()).unwrap().write(|db| db.pragma_update(None, "user_version", 99)).unwrap();
        assert!(refusal(folder.path()).contains("a newer Tyto has written it"));
    }
}
