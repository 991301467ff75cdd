//! Events, of which those that come together share one commit.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use coremax::{BatchError, Batcher, ConfigError, Pool, WorkerLocal};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::app::App;
use crate::failure::Failure;

/// An event can fail by itself, so its output is a result.
pub type Events = Batcher<String, rusqlite::Result<()>, rusqlite::Error>;

/// Several batches' worth. Beyond that, an event would miss its deadline anyway.
const CAPACITY: usize = 1_024;

pub fn batcher(
    pool: &Pool,
    connection: WorkerLocal<Connection, rusqlite::Error>,
) -> Result<Events, ConfigError> {
    let store_all = move |names| connection.with(|db| store_all(db, names));
    pool.batcher(store_all).capacity(CAPACITY).build()
}

fn store_all(
    db: &mut Connection,
    names: Vec<String>,
) -> rusqlite::Result<Vec<rusqlite::Result<()>>> {
    let mut transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut results = Vec::new();
    for name in names {
        let savepoint = transaction.savepoint()?;
        match savepoint.execute("INSERT INTO events (name) VALUES (?1)", [name]) {
            Ok(_) => results.push(Ok(savepoint.commit()?)),
            // Some errors end the whole transaction, and with it the events before this one.
            Err(error) if savepoint.is_autocommit() => return Err(error),
            Err(error) => results.push(Err(error)),
        }
    }
    transaction.commit()?;
    Ok(results)
}

/// The answer comes only after the commit.
pub async fn handle(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Result<StatusCode, Failure> {
    match app.events.try_run(name).await {
        Ok(Ok(())) => Ok(StatusCode::CREATED),
        Ok(Err(error)) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
            Ok(StatusCode::CONFLICT)
        }
        Ok(Err(error)) => Err(error.into()),
        Err(BatchError::Join(error)) => Err(error.into()),
        Err(error) => Err(error.into()),
    }
}
