//! The service that clients call.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use tyto_proto::v1;

use super::board::Board;
use super::intake::Intake;
use super::view::View;
use crate::weather::StatedAir;

const MAX_WATCHERS: usize = 256;

pub(super) struct Service {
    board: Arc<Board>,
    intake: Arc<Intake>,
    seats: Arc<Semaphore>,
}

impl Service {
    pub(super) fn new(board: Arc<Board>, intake: Arc<Intake>) -> Self {
        Self { board, intake, seats: Arc::new(Semaphore::new(MAX_WATCHERS)) }
    }
}

/// Sends one client its view of the board, until it has gone.
async fn feed(board: &Board, mut view: View, client: mpsc::Sender<Result<v1::Update, Status>>) {
    let mut seen = None;
    loop {
        let (snapshot, mut posts) = board.subscribe(seen);
        let mut next = Ok(Arc::new(snapshot));
        // The board outlives this task, so the only error is that the client has lagged.
        while let Ok(post) = next {
            seen = post.update.cursor;
            if let Some(update) = view.of(&post.update, |label| board.lacks_label(label))
                && client.send(Ok(update)).await.is_err()
            {
                return;
            }
            next = posts.recv().await;
        }
    }
}

#[tonic::async_trait]
impl v1::fusion_server::Fusion for Service {
    type WatchStream = ReceiverStream<Result<v1::Update, Status>>;

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let view = View::new(request.into_inner()).map_err(Status::invalid_argument)?;
        let full = |_| Status::resource_exhausted(format!("{MAX_WATCHERS} clients are already watching"));
        let seat = self.seats.clone().try_acquire_owned().map_err(full)?;
        let (board, (client, updates)) = (self.board.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            feed(&board, view, client).await;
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
