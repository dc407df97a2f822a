//! The service that clients call.

use std::convert::Infallible;
use std::sync::Arc;

use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use tyto_proto::v1;

use super::board::{Board, Start};
use super::intake::Intake;
use super::view::View;
use crate::store::{Store, decoded};
use crate::weather::StatedAir;

const MAX_WATCHERS: usize = 256;
/// So many stored events, and as many alerts, go in one update.
const PAGE_ROWS: usize = 500;

pub(super) struct Service {
    board: Arc<Board>,
    intake: Arc<Intake>,
    store: Arc<Store>,
    seats: Arc<Semaphore>,
}

impl Service {
    pub(super) fn new(board: Arc<Board>, intake: Arc<Intake>, store: Arc<Store>) -> Self {
        Self { board, intake, store, seats: Arc::new(Semaphore::new(MAX_WATCHERS)) }
    }
}

/// A page of what the store has after `seen` and up to `until`, and the cursor that it reaches.
fn stored<M: Message + Default>(
    store: &Store,
    table: &str,
    [seen, until]: [u64; 2],
    cursor: fn(&M) -> u64,
) -> anyhow::Result<(Vec<M>, u64)> {
    let sql = format!("SELECT body FROM {table} WHERE cursor > ? AND cursor <= ? ORDER BY cursor LIMIT {PAGE_ROWS}");
    let span = [seen, until].map(|cursor| i64::try_from(cursor).unwrap_or(i64::MAX));
    let rows: Vec<M> = store.read(|db| db.prepare(&sql)?.query_map(span, |row| decoded(row, 0))?.collect())?;
    let reached = rows.get(PAGE_ROWS - 1).map_or(seen.max(until), cursor);
    Ok((rows, reached))
}

/// The next of what a client has missed and the board has forgotten.
fn missed(store: &Store, seen: v1::Cursor, (time_ns, until): (i64, v1::Cursor)) -> anyhow::Result<v1::Update> {
    let (events, last_event) = stored(store, "events", [seen.events, until.events], |it: &v1::Event| it.cursor)?;
    let (alerts, last_alert) = stored(store, "alerts", [seen.alerts, until.alerts], |it: &v1::Alert| it.cursor)?;
    let cursor = Some(v1::Cursor { events: last_event, alerts: last_alert });
    Ok(v1::Update { time_ns, events, alerts, cursor, ..v1::Update::default() })
}

/// One client's stream.
struct Feed {
    board: Arc<Board>,
    store: Arc<Store>,
    view: View,
    /// That of the last update that went through the view.
    seen: v1::Cursor,
    client: mpsc::Sender<Result<v1::Update, Status>>,
}

impl Feed {
    async fn send(&mut self, update: &v1::Update) -> anyhow::Result<()> {
        self.seen = update.cursor.unwrap_or(self.seen);
        if let Some(update) = self.view.of(update, |label| self.board.lacks_label(label)) {
            self.client.send(Ok(update)).await?;
        }
        Ok(())
    }

    /// Goes on until the client has gone, or the store fails.
    async fn run(&mut self, mut start: fn(v1::Cursor) -> Start) -> anyhow::Result<Infallible> {
        loop {
            match self.board.subscribe(start(self.seen)) {
                Ok((snapshot, mut posts)) => {
                    self.send(&snapshot.update).await?;
                    // The board outlives this task, so the only error is that the client has lagged.
                    while let Ok(post) = posts.recv().await {
                        self.send(&post.update).await?;
                    }
                    start = Start::Lagged;
                }
                Err(forgotten) => {
                    let (store, seen) = (self.store.clone(), self.seen);
                    self.send(&tokio::task::spawn_blocking(move || missed(&store, seen, forgotten)).await??).await?;
                }
            }
        }
    }
}

#[tonic::async_trait]
impl v1::fusion_server::Fusion for Service {
    type WatchStream = ReceiverStream<Result<v1::Update, Status>>;

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let resume = request.get_ref().resume;
        let view = View::new(request.into_inner()).map_err(Status::invalid_argument)?;
        let full = |_| Status::resource_exhausted(format!("{MAX_WATCHERS} clients are already watching"));
        let seat = self.seats.clone().try_acquire_owned().map_err(full)?;
        let (board, store, (client, updates)) = (self.board.clone(), self.store.clone(), mpsc::channel(1));
        let mut feed = Feed { board, store, view, seen: resume.unwrap_or_default(), client };
        tokio::spawn(async move {
            let Err(error) = feed.run(if resume.is_some() { Start::Resumed } else { |_| Start::Afresh }).await;
            let _ = feed.client.send(Err(Status::internal(format!("the history cannot be read: {error:#}")))).await;
            drop(seat);
        });
        Ok(Response::new(updates.into()))
    }

    async fn set_weather(&self, request: Request<v1::Weather>) -> Result<Response<v1::SetWeatherResponse>, Status> {
        let v1::Weather { temperature_c, wave_speed_mps, wind } = request.into_inner();
        let wind_mps = wind.map(|wind| [wind.east_mps, wind.north_mps]);
        self.intake.set_air(StatedAir { temperature_c, wave_speed_mps, wind_mps }).map_err(Status::invalid_argument)?;
        Ok(Response::new(v1::SetWeatherResponse {}))
    }
}
