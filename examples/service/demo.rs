//! Drives the service through calm, flood and quiet, and shuts it down under load.

use std::mem;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coremax::Pool;
use reqwest::{Client, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use crate::app::App;
use crate::store::{self, BoxError};

const ROW_EVERY: Duration = Duration::from_millis(400);
/// Each has a name, a number of clients, and a length in rows of the timeline.
const PHASES: [(&str, usize, usize); 4] = [
    ("calm", 1, 2),
    ("flood", CLIENTS, 4),
    ("quiet", 0, 4),
    ("busy", 6, 2),
];
const CLIENTS: usize = 40;
/// In place of the whole second that `Retry-After` asks for.
const BACK_OFF: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Tally {
    acknowledged: Mutex<Vec<String>>,
    succeeded: AtomicUsize,
    shed: AtomicUsize,
}

/// Signs users up while `active` clients are more than `id`. Every fourth client runs reports.
async fn client(id: usize, url: String, mut active: watch::Receiver<usize>, tally: Arc<Tally>) {
    let http = Client::builder()
        .no_proxy()
        .build()
        .expect("a plain HTTP client");
    for n in 0.. {
        if active.wait_for(|active| id < *active).await.is_err() {
            return;
        }
        let name = format!("user-{id}-{n}");
        let request = match id % 4 {
            3 => http.get(format!("{url}/report/100000")),
            _ => http
                .put(format!("{url}/users/{name}"))
                .body("correct horse"),
        };
        match request.send().await.map(|response| response.status()) {
            Ok(status) if status.is_success() => {
                tally.succeeded.fetch_add(1, Relaxed);
                if status == StatusCode::CREATED {
                    tally.acknowledged.lock().unwrap().push(name);
                }
            }
            Ok(status) => {
                tally.shed.fetch_add(
                    usize::from(status == StatusCode::SERVICE_UNAVAILABLE),
                    Relaxed,
                );
                tokio::time::sleep(BACK_OFF).await;
            }
            // The server has closed.
            Err(_) => return,
        }
    }
}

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
    let start_client = |id| client(id, url.clone(), active.subscribe(), Arc::clone(&tally));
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
    check(database, mem::take(&mut tally.acknowledged.lock().unwrap()))
}

fn check(database: &Path, acknowledged: Vec<String>) -> Result<(), BoxError> {
    let db = rusqlite::Connection::open(database)?;
    for name in &acknowledged {
        if !store::has_user(&db, name)? {
            return Err(format!("{name} was acknowledged, but is not in the database").into());
        }
    }
    if acknowledged.is_empty() {
        return Err("no write was acknowledged".into());
    }
    println!(
        "All {} acknowledged writes are in the database.",
        acknowledged.len()
    );
    Ok(())
}
