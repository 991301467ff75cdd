//! The two handlers. Each client holds one worker, until it is done, leaves or stalls.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{self, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::put;
use coremax::{JoinError, Pool, Queue, cancellable};
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::read::GzEncoder;
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;
use tokio_util::io::StreamReader;

/// A small upload can unpack to a thousand times its size, so the limit is on what it holds.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// Lets the encoder run ahead of the socket, while a slow client holds only a few of its writes.
const BUFFERED_CHUNKS: usize = 8;

#[derive(Clone)]
pub struct Files {
    pub pool: Pool,
    folder: PathBuf,
    /// How long a client that sends or takes nothing may hold a worker.
    idle_limit: Duration,
}

impl Files {
    pub fn new(folder: &Path, idle_limit: Duration) -> Result<Files, Box<dyn Error>> {
        let pool = Pool::builder().name("gzip").max_threads(8);
        Ok(Files {
            pool: pool.queue(Queue::Bounded(32)).build()?,
            folder: folder.to_owned(),
            idle_limit,
        })
    }

    pub fn path(&self, number: u32) -> PathBuf {
        self.folder.join(number.to_string())
    }

    pub fn router(self) -> Router {
        Router::new()
            .route("/files/{number}", put(upload).get(download))
            .with_state(self)
    }
}

async fn upload(
    State(files): State<Files>,
    extract::Path(number): extract::Path<u32>,
    body: Body,
) -> Result<StatusCode, StatusCode> {
    let body = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let pool = files.pool.clone();
    let store = cancellable(move |token| {
        let body = token.blocking_io(body).idle_timeout(files.idle_limit);
        // The file gets its name only once it is whole. After an error it is deleted.
        let mut file = NamedTempFile::new_in(&files.folder)?;
        let mut data = MultiGzDecoder::new(body).take(MAX_FILE_BYTES + 1);
        if io::copy(&mut data, &mut file)? > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.persist(files.path(number))?;
        Ok(StatusCode::CREATED)
    });
    let stored = pool.try_run(store).await;
    stored
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(status)
}

async fn download(
    State(files): State<Files>,
    extract::Path(number): extract::Path<u32>,
) -> Result<impl IntoResponse, StatusCode> {
    let (path, idle_limit) = (files.path(number), files.idle_limit);
    let mut chunks = files
        .pool
        .try_stream::<Bytes, io::Error>(BUFFERED_CHUNKS, move |sender| {
            // An encoder that writes would end its data when it is dropped, even after an error.
            let mut encoded = GzEncoder::new(File::open(path)?, Compression::fast());
            io::copy(&mut encoded, &mut sender.writer(idle_limit)).map(drop)
        });
    // The status waits for the first chunk. A later error aborts the response.
    let first = chunks.try_next().await.map_err(status)?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(chunks));
    Ok(([(header::CONTENT_TYPE, "application/gzip")], body))
}

fn status(error: io::Error) -> StatusCode {
    use io::ErrorKind::{
        FileTooLarge, InvalidData, InvalidInput, NotFound, TimedOut, UnexpectedEof,
    };
    let join_error = error.get_ref().and_then(|inner| inner.downcast_ref());
    match error.kind() {
        _ if join_error.and_then(JoinError::rejected).is_some() => StatusCode::SERVICE_UNAVAILABLE,
        InvalidData | InvalidInput | UnexpectedEof => StatusCode::BAD_REQUEST,
        NotFound => StatusCode::NOT_FOUND,
        TimedOut => StatusCode::REQUEST_TIMEOUT,
        FileTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
