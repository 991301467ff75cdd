//! A pool of PostgreSQL connections that survives restarts, rolls back, and cancels its queries.

use std::time::Duration;

use coremax::WorkerLocal;
use postgres::{Client, Config, Error, NoTls};
use r2d2_postgres::PostgresConnectionManager;

pub fn connections(config: Config) -> WorkerLocal<Client, Error> {
    WorkerLocal::managed(PostgresConnectionManager::new(config, NoTls))
        .reset(|client| client.batch_execute("ROLLBACK").is_ok())
        .interrupt(|client| {
            let query = client.cancel_token();
            move || _ = query.cancel_query(NoTls)
        })
        .retry_for(Duration::from_secs(5))
        .build()
}
