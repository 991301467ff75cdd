//! Drives the service through calm, flood and quiet, and shuts it down under load.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use coremax::Pool;
use rusqlite::Connection;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use crate::accounts;
use crate::app::App;
use crate::client::{self, Tally};
use crate::store::BoxError;

const ROW_EVERY: Duration = Duration::from_millis(400);
/// Each has a name, a number of clients, and a length in rows of the timeline.
const PHASES: [(&str, usize, usize); 4] = [
    ("calm", 1, 2),
    ("flood", CLIENTS, 4),
    ("quiet", 0, 4),
    ("busy", 6, 2),
];
const CLIENTS: usize = 40;

fn threads_and_queue(pool: &Pool) -> String {
    let metrics = pool.metrics();
    format!(
        "{:<4} {:>2}",
        "#".repeat(metrics.threads()),
        metrics.queued()
    )
}

pub async fn run(app: App, database: &Path) -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let (stop, stopped) = oneshot::channel::<()>();
    let server = tokio::spawn(app.clone().serve(listener, async { _ = stopped.await }));

    let (active, tally) = (watch::Sender::new(0), Arc::<Tally>::default());
    let start_client = |id| client::run(id, url.clone(), active.subscribe(), Arc::clone(&tally));
    let clients: JoinSet<()> = (0..CLIENTS).map(start_client).collect();

    println!("Serving on {url}. Each pool shows its threads (#) and its queue.\n");
    println!(" time  phase  clients  hashing  db         2xx   503");
    let start = Instant::now();
    for (phase, clients, rows) in PHASES {
        active.send_replace(clients);
        for _ in 0..rows {
            tokio::time::sleep(ROW_EVERY).await;
            println!(
                "{:4.1}s  {phase:<5}  {clients:>7}  {}  {}  {:>5} {:>5}",
                start.elapsed().as_secs_f32(),
                threads_and_queue(&app.hashing),
                threads_and_queue(&app.db),
                tally.succeeded.swap(0, Relaxed),
                tally.shed.swap(0, Relaxed),
            );
        }
    }

    drop(stop);
    let graceful = server.await??.iter().all(|report| report.terminated);
    println!(
        "\nShut down under load, {}.",
        if graceful { "gracefully" } else { "by force" }
    );
    drop(active);
    clients.join_all().await;
    let db = Connection::open(database)?;
    check_writes(&db, "users", &tally.users.lock().unwrap())?;
    check_writes(&db, "events", &tally.events.lock().unwrap())?;
    check_balances(&db, &tally)
}

fn check_writes(db: &Connection, table: &str, acknowledged: &[String]) -> Result<(), BoxError> {
    let mut find = db.prepare(&format!("SELECT 1 FROM {table} WHERE name = ?1"))?;
    for name in acknowledged {
        if !find.exists([name])? {
            return Err(format!("{name} was acknowledged, but is not among the {table}").into());
        }
    }
    if acknowledged.is_empty() {
        return Err(format!("no write to the {table} was acknowledged").into());
    }
    println!(
        "All {} acknowledged {table} are in the database.",
        acknowledged.len()
    );
    Ok(())
}

fn check_balances(db: &Connection, tally: &Tally) -> Result<(), BoxError> {
    let opening = accounts::COUNT * accounts::OPENING_BALANCE;
    let closing = db.query_row("SELECT sum(balance) FROM accounts", [], |row| row.get(0))?;
    let exported = tally.export_totals.lock().unwrap();
    let mut totals = exported.iter().chain([&closing]);
    if let Some(total) = totals.find(|total| **total != opening) {
        return Err(format!("the total balance went from {opening} to {total}").into());
    }
    let (transfers, exports) = (tally.transfers.load(Relaxed), exported.len());
    if transfers == 0 || exports == 0 {
        return Err(format!("only {transfers} transfers and {exports} exports succeeded").into());
    }
    println!(
        "After {transfers} transfers the total balance is still {opening}, as in all {exports} exports."
    );
    Ok(())
}
