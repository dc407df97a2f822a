//! A server's authority and members, in a file that the commands change while the server runs.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior};
use serde::de::DeserializeOwned;
use tyto_common::program::create_private_folder;

use super::authority::Authority;
use super::rights::Role;

const FILE_NAME: &str = "access.sqlite";
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS settings (key TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS members (
        fingerprint TEXT PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL,
        is_login INTEGER NOT NULL, is_revoked INTEGER NOT NULL
    ) STRICT;
    CREATE UNIQUE INDEX IF NOT EXISTS members_by_name ON members (name) WHERE NOT is_revoked;
    CREATE INDEX IF NOT EXISTS all_by_name ON members (name);";

/// One of the two that a server listens on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Port {
    /// Its members hold certificates.
    Grpc,
    /// Its members hold logins.
    Console,
}

impl Port {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Grpc { "gRPC" } else { "the console" }
    }
}

/// An enrolment or a login.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    pub(super) fingerprint: String,
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) port: Port,
    pub(super) is_revoked: bool,
}

impl Member {
    fn of(row: &Row) -> rusqlite::Result<Self> {
        let role = Role::from_str(&row.get::<_, String>("role")?, false);
        Ok(Self {
            fingerprint: row.get("fingerprint")?,
            name: row.get("name")?,
            role: role.map_err(|cause| rusqlite::types::FromSqlError::Other(cause.into()))?,
            port: if row.get("is_login")? { Port::Console } else { Port::Grpc },
            is_revoked: row.get("is_revoked")?,
        })
    }
}

/// Creates a file that only its folder's owner can read, who under `sudo` is not the user.
pub(super) fn create_private(folder: &Path, name: &str) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create_new(true).open(folder.join(name))?;
    // Only root can give a file away. Anyone else keeps it.
    #[cfg(unix)]
    let _ = std::os::unix::fs::fchown(&file, Some(std::os::unix::fs::MetadataExt::uid(&folder.metadata()?)), None);
    Ok(file)
}

pub(super) struct Register(Connection);

impl Register {
    /// Makes the file if need be. With no folder, the register ends with the program.
    pub(super) fn open(folder: Option<&Path>) -> anyhow::Result<Self> {
        let Some(folder) = folder else { return Self::new(Connection::open_in_memory()?) };
        let path = folder.join(FILE_NAME);
        let open = || {
            create_private_folder(folder)?;
            match create_private(folder, FILE_NAME) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
                _ => Self::new(Connection::open(&path)?),
            }
        };
        open().with_context(|| format!("cannot keep the enrolments in {}", path.display()))
    }

    fn new(connection: Connection) -> anyhow::Result<Self> {
        connection.execute_batch(SCHEMA)?;
        let register = Self(connection);
        if register.setting::<Authority>("authority")?.is_none() {
            let authority = serde_json::to_string(&Authority::generate()?)?;
            register.0.execute("INSERT OR IGNORE INTO settings VALUES ('authority', ?)", [authority])?;
        }
        Ok(register)
    }

    fn setting<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        let body = self.0.query_row("SELECT body FROM settings WHERE key = ?", [key], |row| row.get::<_, String>(0));
        Ok(body.optional()?.map(|body| serde_json::from_str(&body)).transpose()?)
    }

    pub(super) fn authority(&self) -> anyhow::Result<Authority> {
        self.setting("authority")?.context("the authority is missing")
    }

    /// Where members can reach the server that last ran here.
    pub(super) fn address(&self, port: Port) -> anyhow::Result<Option<SocketAddr>> {
        self.setting(&format!("{port:?}"))
    }

    pub(super) fn set_address(&self, port: Port, address: SocketAddr) -> anyhow::Result<()> {
        self.0
            .execute("REPLACE INTO settings VALUES (?, ?)", [format!("{port:?}"), serde_json::to_string(&address)?])?;
        Ok(())
    }

    /// Changes whenever another program has written.
    pub(super) fn version(&self) -> anyhow::Result<i64> {
        Ok(self.0.pragma_query_value(None, "data_version", |row| row.get(0))?)
    }

    pub(super) fn members(&self) -> anyhow::Result<Vec<Member>> {
        let mut all = self.0.prepare("SELECT * FROM members ORDER BY name, rowid")?;
        Ok(all.query_map([], Member::of)?.collect::<Result<_, _>>()?)
    }

    pub(super) fn find(&self, fingerprint: &str) -> anyhow::Result<Option<Member>> {
        Ok(self.0.query_row("SELECT * FROM members WHERE fingerprint = ?", [fingerprint], Member::of).optional()?)
    }

    /// Adds all or none. A login takes the place of an older one of its name.
    pub(super) fn add(&mut self, members: &[Member]) -> anyhow::Result<()> {
        let db = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for Member { fingerprint, name, role, port, .. } in members {
            let is_login = *port == Port::Console;
            if is_login {
                db.execute("UPDATE members SET is_revoked = 1 WHERE name = ? AND is_login", [name])?;
            }
            let row = (fingerprint, name, role.to_string(), is_login);
            let added = db.execute("INSERT OR IGNORE INTO members VALUES (?, ?, ?, ?, 0)", row)?;
            ensure!(added == 1, "'{name}' is a member already; to replace it, run `tyto-fusion revoke` on it first");
        }
        Ok(db.commit()?)
    }

    /// Gives the names that no member has, revoked or not.
    pub(super) fn revoke<'a>(&mut self, names: &'a [impl AsRef<str>]) -> anyhow::Result<Vec<&'a str>> {
        let (db, mut unknown) = (self.0.transaction_with_behavior(TransactionBehavior::Immediate)?, Vec::new());
        for name in names.iter().map(AsRef::as_ref) {
            let count = db.prepare_cached("UPDATE members SET is_revoked = 1 WHERE name = ?")?.execute([name])?;
            unknown.extend((count == 0).then_some(name));
        }
        db.commit()?;
        Ok(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(fingerprint: &str, name: &str, port: Port) -> Member {
        Member { fingerprint: fingerprint.into(), name: name.into(), role: Role::Viewer, port, is_revoked: false }
    }

    #[test]
    fn a_name_has_one_credential_at_a_time() {
        let mut register = Register::open(None).unwrap();
        register.add(&[member("1", "gate", Port::Grpc), member("2", "ann", Port::Console)]).unwrap();
        assert!(register.add(&[member("3", "barn", Port::Grpc), member("4", "gate", Port::Console)]).is_err());
        assert_eq!(register.find("3").unwrap(), None);
        assert_eq!(register.revoke(&["gate", "barn", "gate"]).unwrap(), ["barn"]);
        register.add(&[member("5", "gate", Port::Grpc), member("6", "ann", Port::Console)]).unwrap();
        let live = register.members().unwrap().into_iter().filter(|member| !member.is_revoked);
        assert_eq!(live.map(|member| member.fingerprint).collect::<String>(), "65");
    }
}
