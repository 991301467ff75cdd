//! An axum service with SQLite and argon2 on separate pools.
//!
//! With no arguments it drives itself over HTTP and checks that no acknowledged write was lost,
//! and that the total balance is unchanged. With `--serve ADDR` it serves until Ctrl-C:
//!
//! - `PUT /users/NAME` hashes the body as a password and stores the user.
//! - `GET /report/ROWS` runs a query that counts to `ROWS`.
//! - `POST /transfer/FROM/TO/AMOUNT` moves money between two of the accounts 1 to 100.
//! - `PUT /events/NAME` stores an event. Events that come together share one commit.
//! - `GET /export` streams every account and its balance as CSV.
//! - `GET /metrics` is there with `--features prometheus`. `dashboard.json` and `alerts.yml` use it.
//!
//! With `--dump ADDR` as well, `GET /dump` on that address shows what every pool is doing. It has an
//! address of its own because tenants' keys are in it.
//!
//! The header `X-Tenant` says whose request it is, and tenants share the pools fairly. The transfers
//! from one account happen in the order of their arrival.

mod accounts;
mod app;
mod client;
mod demo;
mod events;
mod export;
mod failure;
mod routes;
mod store;
mod tenant;
mod transfer;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use app::{App, Timing};
use futures::future::BoxFuture;
use store::BoxError;
use tokio::net::TcpListener;
use transfer::Transfer;

const TIMING: Timing = Timing {
    query_deadline: Duration::from_millis(500),
    export_deadline: Duration::from_secs(30),
    shutdown_grace: Duration::from_secs(3),
    interrupt_grace: Duration::from_secs(1),
    clean_up_every: Duration::from_secs(1),
};

/// About one round trip in a data centre.
const APPROVAL_TAKES: Duration = Duration::from_millis(1);
/// Low enough that the demonstration has some transfers declined and rolled back.
const APPROVAL_LIMIT: i64 = accounts::OPENING_BALANCE / 2;

/// Stands in for a call to a fraud service.
fn approve(transfer: Transfer) -> BoxFuture<'static, bool> {
    Box::pin(async move {
        tokio::time::sleep(APPROVAL_TAKES).await;
        transfer.amount <= APPROVAL_LIMIT
    })
}

async fn run(args: &[&str]) -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("service.db");
    let app = App::new(&database, TIMING, Arc::new(approve))?;
    match args {
        [] => demo::run(app, &database).await,
        ["--serve", address] => serve(app, address).await,
        ["--serve", address, "--dump", private] => {
            let listener = listen(private).await?;
            println!("Dumps are at http://{}/dump", listener.local_addr()?);
            tokio::spawn(axum::serve(listener, routes::dump_router()).into_future());
            serve(app, address).await
        }
        _ => Err("usage: service [--serve ADDR [--dump ADDR]]".into()),
    }
}

async fn listen(address: &str) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| format!("cannot listen on {address:?} ({error}); try 127.0.0.1:8080"))
}

async fn serve(app: App, address: &str) -> Result<(), BoxError> {
    let listener = listen(address).await?;
    println!("Serving on http://{} until Ctrl-C", listener.local_addr()?);
    let stop = async { _ = tokio::signal::ctrl_c().await };
    println!("Shut down: {:?}", app.serve(listener, stop).await?);
    Ok(())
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
