//! Run it with `examples/postgres/server run cargo run --manifest-path examples/postgres/Cargo.toml`.

use std::error::Error;
use std::time::Duration;

use coremax::{Pool, TaskOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let db = coremax_postgres::connections(std::env::var("DATABASE_URL")?.parse()?);
    let pool = Pool::fixed(4).with(TaskOptions::new().timeout(Duration::from_millis(500)));
    db.warm_up(&pool).await??;

    for sql in ["SELECT version()", "SELECT pg_sleep(3600)::text"] {
        let db = db.clone();
        match pool
            .run(move || db.with(|client| client.query_one(sql, &[])))
            .await
        {
            Ok(row) => println!("{sql}: {}", row?.get::<_, &str>(0)),
            Err(error) => println!("{sql}: {error}"),
        }
    }
    // This does not take an hour, because the timeout has cancelled the query.
    pool.shutdown().await;
    Ok(())
}
