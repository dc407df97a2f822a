//! The running server.
//!
//! Each node's connection (`ingest`) is judged by its `link` and feeds the `intake`. That serves the `recorder`, and
//! two `workers`, the tracker and the locator. They post their results on the `board`, from which each client of the
//! `api` gets its own `view`. Every hand-over is one that cannot block the giver.

mod activity;
mod api;
mod board;
mod clips;
mod health;
mod history;
mod ingest;
mod intake;
mod keeper;
mod ledger;
mod link;
mod pace;
#[cfg(unix)]
mod queue;
mod recorder;
mod spans;
mod view;
mod workers;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpListener;
use tyto_common::program::now;
use tyto_common::site::Site;
use tyto_proto::v1::fusion_server::FusionServer;
use tyto_proto::v1::history_server::HistoryServer;
use tyto_proto::v1::ingest_server::IngestServer;

use crate::access::{Authorised, Door, Gate, Policy, Port, listen};
use crate::alerts::{self, Alerts};
use crate::config::Setup;
use crate::http;
use crate::store::Store;
pub(crate) use activity::Activity;
pub(crate) use board::Board;
pub(crate) use intake::Intake;
pub(crate) use keeper::Keeper;
pub(crate) use spans::LONGEST_SPAN;
use workers::Workers;

pub(crate) const CONSOLE_PORT: u16 = 7181;
/// Each start's ids begin at least so far after those of the one before.
const IDS_PER_START: u64 = 1_000_000_000;
/// The largest message that a node or a client may send.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The most calls at once on one connection.
const MAX_CALLS: u32 = 100;
/// A connection that has carried nothing for this long is probed, and dropped if it does not answer within as long.
const PROBE_AFTER: std::time::Duration = std::time::Duration::from_secs(20);

/// A server that has its address and is tracking, but answers nobody until it is run.
pub struct Server {
    listener: TcpListener,
    gate: Arc<Gate>,
    address: SocketAddr,
    console: Option<TcpListener>,
    board: Arc<Board>,
    keeper: Keeper,
    workers: Workers,
    store: Arc<Store>,
    pub(crate) alerting: alerts::Settings,
}

impl Server {
    /// For this machine only. Must be called within a tokio runtime. Port 0 takes any free one.
    pub fn bind(setup: Setup, address: SocketAddr, store: Arc<Store>) -> anyhow::Result<Self> {
        Self::bind_with(Policy::default(), setup, address, store)
    }

    /// As [`Self::bind`], for those whom the policy lets in.
    pub(crate) fn bind_with(
        policy: Policy,
        mut setup: Setup,
        address: SocketAddr,
        store: Arc<Store>,
    ) -> anyhow::Result<Self> {
        let listener = listen(address)?;
        let (address, gate) = (listener.local_addr()?, Gate::start(policy)?);
        gate.announce(Port::Grpc, address)?;
        let stored = keeper::starting_site(&store, setup.site)?;
        // No server makes a million ids a second, so the clock is past those of the last start, unless it was set back.
        let first_id = (now().nanos().unsigned_abs() / 1000).max(store.last_first_id()? + IDS_PER_START);
        (setup.site, setup.tracking.first_id, setup.locating.first_id) = (stored.site.clone(), first_id, first_id);
        setup.locating.walls = crate::walls::resolve(&setup.walls, setup.site.anchor)?;
        let board = Arc::new(Board::new(&setup.site));
        board.set_event_cursor(first_id);
        let workers = Workers::start(&setup, &board, store.clone())?;
        let keeper = Keeper::new(stored, store.clone(), board.clone(), workers.intake());
        Ok(Self {
            listener,
            gate,
            address,
            console: None,
            board,
            keeper,
            workers,
            store,
            alerting: alerts::Settings::default(),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves the web console too, and says where. By default that is port 7181, or a free one if that is taken.
    pub fn open_console(&mut self, address: Option<SocketAddr>) -> anyhow::Result<SocketAddr> {
        let local = |port| listen((Ipv4Addr::LOCALHOST, port).into());
        let listener = address.map_or_else(|| local(CONSOLE_PORT).or_else(|_| local(0)), listen)?;
        let address = self.console.insert(listener).local_addr()?;
        self.gate.announce(Port::Console, address)?;
        Ok(address)
    }

    pub(crate) fn site(&self) -> Site {
        self.keeper.site()
    }

    pub(crate) fn board(&self) -> Arc<Board> {
        self.board.clone()
    }

    pub(crate) fn intake(&self) -> Arc<Intake> {
        self.workers.intake()
    }

    /// Serves until it is dropped, or fails.
    pub async fn run(mut self) -> anyhow::Result<()> {
        let ingest = IngestServer::new(ingest::Service::new(self.board.clone(), self.workers.intake()));
        let service = Arc::new(api::Service::new(self.board.clone(), self.workers.intake(), self.store.clone()));
        let routes = http::stream::router(service.clone(), self.board.activity.clone());
        let routes = routes.merge(http::documents::router(self.store.clone()));
        let history = Arc::new(history::Service::new(self.store.clone()));
        let routes = routes.merge(http::history::router(history.clone()));
        let routes = routes.merge(http::site::router(self.keeper, self.store.clone()));
        let (alerts, alerts_stopped) = Alerts::start(self.alerting, self.board.clone(), self.store.clone())?;
        let routes = routes.merge(alerts::routes::router(alerts.clone()));
        let routes = routes.merge(http::metrics::router(self.board.clone(), alerts.clone()));
        let routes = routes.merge(http::clips::router(self.board.clone()));
        let console = self.console.map(|listener| Door::open(&self.gate, Port::Console, listener)).transpose()?;
        let console = async {
            let Some(door) = console else { return std::future::pending().await };
            axum::serve(door, http::console(routes)).await
        };
        let fusion = FusionServer::from_arc(service);
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<IngestServer<ingest::Service>>().await;
        reporter.set_serving::<FusionServer<api::Service>>().await;
        reporter.set_serving::<HistoryServer<history::Service>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(tyto_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let serving = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PROBE_AFTER))
            .http2_keepalive_timeout(Some(PROBE_AFTER))
            .max_concurrent_streams(MAX_CALLS)
            .layer(tower::layer::layer_fn(Authorised))
            .add_service(ingest.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(fusion.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(HistoryServer::from_arc(history).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .serve_with_incoming(Door::open(&self.gate, Port::Grpc, self.listener)?);
        #[cfg(unix)]
        queue::keep_timing(Arc::downgrade(&self.workers.intake()))?;
        tokio::select! {
            served = serving => Ok(served?),
            served = console => Ok(served?),
            _ = alerts_stopped => anyhow::bail!("the alert rules have stopped"),
            () = self.workers.failed() => anyhow::bail!("the tracker, the locator or the recorder has stopped"),
        }
    }
}
