//! An axum service with SQLite and argon2 on separate pools.
//!
//! With no arguments it drives itself over HTTP and checks that no acknowledged write was lost.
//! With `--serve ADDR` it serves until Ctrl-C:
//!
//! - `PUT /users/NAME` hashes the body as a password and stores the user.
//! - `GET /report/ROWS` runs a query that counts to `ROWS`.
//! - `GET /metrics` is there with `--features prometheus`.

mod app;
mod demo;
mod store;

use std::process::ExitCode;
use std::time::Duration;

use app::{App, Timing};
use store::BoxError;
use tokio::net::TcpListener;

const TIMING: Timing = Timing {
    query_deadline: Duration::from_millis(500),
    shutdown_grace: Duration::from_secs(3),
    clean_up_every: Duration::from_secs(1),
};

async fn run(args: &[&str]) -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("service.db");
    let app = App::new(&database, TIMING)?;
    match args {
        [] => demo::run(app, &database).await,
        ["--serve", address] => {
            let listener = TcpListener::bind(address).await.map_err(|error| {
                format!("cannot listen on {address:?} ({error}); try 127.0.0.1:8080")
            })?;
            println!("Serving on http://{} until Ctrl-C", listener.local_addr()?);
            let reports = app
                .serve(listener, async { _ = tokio::signal::ctrl_c().await })
                .await?;
            println!("Shut down: {reports:?}");
            Ok(())
        }
        _ => Err("usage: service [--serve ADDR]".into()),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match run(&Vec::from_iter(args.iter().map(String::as_str))).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
