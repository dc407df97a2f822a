//! Finds out who is on each connection, and cuts those who no longer belong.

use std::collections::HashSet;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::http::Extensions;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tonic::Status;

use super::authority::{Authority, fingerprint};
use super::crowd::Crowd;
use super::register::{Member, Port, Register};
use super::rights::Role;

/// How often the register is looked at, and so how long a revoked member may stay.
const SWEEP_PERIOD: Duration = Duration::from_millis(100);
/// In each period the log takes so many different refusals, once each.
const LOGGED_REFUSALS: (usize, Duration) = (100, Duration::from_secs(60));

/// A server's settings on who may reach it.
#[derive(Default)]
pub(crate) struct Policy {
    /// Where the register is. Without one, nobody can be enrolled.
    pub(crate) folder: Option<PathBuf>,
    /// Loopback needs a credential too.
    pub(crate) members_only: bool,
    /// The ports whose address the user has left to us. They move from loopback to every address once they have a member.
    pub(crate) widening: Vec<Port>,
}

pub(crate) struct Gate {
    pub(super) policy: Policy,
    pub(super) authority: Authority,
    /// Held from looking a member up until it is in the crowd, so that no revocation slips between the two.
    register: Mutex<Register>,
    crowd: Mutex<Crowd<oneshot::Sender<()>>>,
    /// The ports that have members.
    peopled: watch::Sender<Vec<Port>>,
    logged: Mutex<(Instant, HashSet<String>)>,
}

impl Gate {
    pub(crate) fn start(policy: Policy) -> anyhow::Result<Arc<Self>> {
        let register = Register::open(policy.folder.as_deref())?;
        let gate = Arc::new(Self {
            policy,
            authority: register.authority()?,
            register: Mutex::new(register),
            crowd: Mutex::new(Crowd::new()),
            peopled: watch::Sender::default(),
            logged: Mutex::new((Instant::now(), HashSet::new())),
        });
        let (weak, mut seen) = (Arc::downgrade(&gate), None);
        std::thread::Builder::new().name("gate".into()).spawn(move || {
            while let Some(gate) = weak.upgrade() {
                if let Err(error) = gate.sweep(&mut seen) {
                    gate.log(format!("cannot read the enrolments: {error:#}"));
                }
                std::thread::sleep(SWEEP_PERIOD);
            }
        })?;
        Ok(gate)
    }

    fn sweep(&self, seen: &mut Option<i64>) -> anyhow::Result<()> {
        self.crowd.lock().cut_overdue(Instant::now());
        let register = self.register.lock();
        let version = Some(register.version()?);
        if version != *seen {
            let (revoked, good): (Vec<_>, _) = register.members()?.into_iter().partition(|member| member.is_revoked);
            for Member { fingerprint, name, .. } in revoked {
                if self.crowd.lock().cut_member(&fingerprint) > 0 {
                    tracing::warn!("'{name}' is revoked, and cut off");
                }
            }
            let has_members = |port: &Port| good.iter().any(|member| member.port == *port);
            self.peopled.send_replace([Port::Grpc, Port::Console].into_iter().filter(has_members).collect());
            *seen = version;
        }
        Ok(())
    }

    /// Returns once the port has a member.
    pub(super) async fn peopled(&self, port: Port) {
        let _ = self.peopled.subscribe().wait_for(|ports| ports.contains(&port)).await;
    }

    /// Where a port that is bound to `address` listens once it has a member.
    pub(super) fn reach(&self, port: Port, address: SocketAddr) -> SocketAddr {
        if self.policy.widening.contains(&port) { (Ipv4Addr::UNSPECIFIED, address.port()).into() } else { address }
    }

    /// Notes where a port is, for the commands that tell its members.
    pub(crate) fn announce(&self, port: Port, address: SocketAddr) -> anyhow::Result<()> {
        let (register, reach) = (self.register.lock(), self.reach(port, address));
        let is_unused = !register.members()?.iter().any(|member| member.port == port && !member.is_revoked);
        if is_unused && !address.ip().is_loopback() {
            let command = if port == Port::Grpc { "enroll NAME" } else { "share" };
            tracing::warn!("no other machine can use {} until you run `tyto-fusion {command}`", port.name());
        }
        register.set_address(port, reach)
    }

    pub(super) fn is_pressed(&self) -> bool {
        self.crowd.lock().is_pressed()
    }

    fn log(&self, line: String) {
        let (since, lines) = &mut *self.logged.lock();
        if since.elapsed() > LOGGED_REFUSALS.1 {
            (*since, *lines) = (Instant::now(), HashSet::new());
        }
        if lines.len() < LOGGED_REFUSALS.0 && !lines.contains(&line) {
            tracing::warn!("{line}");
            lines.insert(line);
            if lines.len() == LOGGED_REFUSALS.0 {
                tracing::warn!("no more refusals are logged this minute");
            }
        }
    }

    pub(super) fn log_refusal(&self, from: IpAddr, reason: impl Display) {
        self.log(format!("{} is refused: {reason}", from.to_canonical()));
    }

    /// Counts a new connection, whose receiver tells when it is to be cut. `to` is the address that it has called.
    pub(super) fn arrive(self: &Arc<Self>, from: IpAddr, to: IpAddr) -> Result<(Peer, oneshot::Receiver<()>), String> {
        let (cord, cut) = oneshot::channel();
        let (id, from, to) = (self.crowd.lock().seat(cord)?, from.to_canonical(), to.to_canonical());
        Ok((Peer(Arc::new(Visit { gate: self.clone(), id, from, to, standing: OnceLock::new() })), cut))
    }
}

enum Standing {
    /// A program on this machine, which may do anything.
    Local,
    Member(Member),
    /// Its calls are answered with this, until its time as a stranger is up.
    Refused(String),
}

struct Visit {
    gate: Arc<Gate>,
    id: u64,
    from: IpAddr,
    to: IpAddr,
    standing: OnceLock<Standing>,
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.gate.crowd.lock().cut(self.id);
    }
}

/// Whoever is at the other end of one connection.
#[derive(Clone)]
pub(crate) struct Peer(Arc<Visit>);

impl Peer {
    /// Of a gRPC request.
    pub(crate) fn of(extensions: &Extensions) -> Result<Self, Status> {
        extensions.get().cloned().ok_or_else(|| Status::unauthenticated("the call has not come through the gate"))
    }

    /// Whether it may come in plain text.
    pub(super) fn is_trusted(&self) -> bool {
        self.0.from.is_loopback() && !self.0.gate.policy.members_only
    }

    pub(super) fn admit_as_local(&self) {
        let _ = self.0.standing.set(Standing::Local);
    }

    /// Whether it has come in plain text, from this machine.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self.0.standing.get(), Some(Standing::Local))
    }

    /// The server's own address on this connection.
    pub(crate) fn called(&self) -> IpAddr {
        self.0.to
    }

    pub(crate) fn log_refusal(&self, reason: impl Display) {
        self.0.gate.log_refusal(self.0.from, reason);
    }

    /// Starts the time in which it must show a credential.
    pub(super) fn challenge(&self) -> Result<(), String> {
        self.0.gate.crowd.lock().challenge(self.0.id, self.0.from, Instant::now())
    }

    async fn identify(&self, port: Port, credential: &[u8]) -> Result<Member, String> {
        let (visit, fingerprint) = (self.0.clone(), fingerprint(credential));
        let look_up = move || {
            let register = visit.gate.register.lock();
            let found = register.find(&fingerprint).map_err(|error| format!("cannot read the enrolments: {error}"))?;
            let member = found.filter(|member| member.port == port).ok_or(match port {
                Port::Grpc => "its certificate is not in the server's list",
                Port::Console => "the name or the password is wrong",
            })?;
            if member.is_revoked {
                return Err(format!("'{}' is revoked", member.name));
            }
            let most = member.role.max_connections();
            if visit.gate.crowd.lock().recognise(visit.id, &fingerprint, most) {
                visit.gate.log(format!("'{}' has over {most} connections, so its oldest is cut", member.name));
            }
            Ok(member)
        };
        let found = tokio::task::spawn_blocking(look_up).await.unwrap_or_else(|panic| Err(panic.to_string()));
        found.inspect_err(|reason| self.log_refusal(reason))
    }

    /// Takes the certificate whose key the handshake has shown it to hold.
    pub(super) async fn show_certificate(&self, certificate: &[u8]) {
        let found = self.identify(Port::Grpc, certificate).await;
        let _ = self.0.standing.set(found.map_or_else(Standing::Refused, Standing::Member));
    }

    /// Checks the `NAME:PASSWORD` of one request to the console.
    pub(crate) async fn log_in(&self, login: &[u8]) -> Result<Role, String> {
        self.identify(Port::Console, login).await.map(|member| member.role)
    }

    fn check(&self, allows: impl Fn(&Member) -> bool, act: impl Display) -> Result<(), Status> {
        match self.0.standing.get() {
            Some(Standing::Local) => Ok(()),
            Some(Standing::Member(member)) if allows(member) => Ok(()),
            Some(Standing::Member(Member { name, role, .. })) => {
                let reason = format!("the {role} '{name}' may not {act}");
                self.log_refusal(&reason);
                Err(Status::permission_denied(reason))
            }
            Some(Standing::Refused(reason)) => Err(Status::unauthenticated(reason)),
            None => Err(Status::unauthenticated("it has shown no certificate")),
        }
    }

    pub(super) fn may_call(&self, path: &str) -> Result<(), Status> {
        self.check(|member| member.role.may_call(path), format_args!("call {:.100}", path.trim_start_matches('/')))
    }

    /// Fails unless it may report under this name.
    pub(crate) fn speaks_for(&self, node: &str) -> Result<(), Status> {
        let allows =
            |member: &Member| member.role == Role::Simulator || member.role == Role::Node && member.name == node;
        self.check(allows, format_args!("speak as '{:.100}'", node.escape_debug().to_string()))
    }
}
