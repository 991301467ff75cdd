//! The demonstration's HTTP clients, and what they have seen.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode};
use tokio::sync::watch;

use crate::{accounts, tenant};

/// In place of the whole second that `Retry-After` asks for.
const BACK_OFF: Duration = Duration::from_millis(50);
/// Transfers, exports and events are quick, and with no pause they would crowd out the other requests.
const PAUSE: Duration = Duration::from_millis(20);
/// What each client does, by its number. Half of them sign up, which floods the hashing pool.
const ROLES: [Role; 8] = [
    Role::SignUp,
    Role::Transfer,
    Role::SignUp,
    Role::Report,
    Role::SignUp,
    Role::Export,
    Role::SignUp,
    Role::Event,
];

const TENANTS: [&str; 3] = ["red", "green", "blue"];

#[derive(Clone, Copy)]
enum Role {
    SignUp,
    Report,
    Transfer,
    Export,
    Event,
}

#[derive(Default)]
pub struct Tally {
    pub users: Mutex<Vec<String>>,
    pub events: Mutex<Vec<String>>,
    pub transfers: AtomicUsize,
    /// The sum of the balances in each export that arrived whole.
    pub export_totals: Mutex<Vec<i64>>,
    pub succeeded: AtomicUsize,
    pub shed: AtomicUsize,
}

/// Sends requests while the `active` clients are more than `id`.
pub async fn run(id: usize, url: String, mut active: watch::Receiver<usize>, tally: Arc<Tally>) {
    let http = Client::builder().no_proxy().build();
    let (http, role) = (http.expect("a plain HTTP client"), ROLES[id % ROLES.len()]);
    for n in 0.. {
        if active.wait_for(|active| id < *active).await.is_err() {
            return;
        }
        let name = format!("user-{id}-{n}");
        let tenant = TENANTS[id % TENANTS.len()];
        let request = request(&http, &url, role, &name).header(tenant::HEADER, tenant);
        let Ok(response) = request.send().await else {
            // The server has closed.
            return;
        };
        if !response.status().is_success() {
            let is_shed = response.status() == StatusCode::SERVICE_UNAVAILABLE;
            tally.shed.fetch_add(is_shed.into(), Relaxed);
            tokio::time::sleep(BACK_OFF).await;
            continue;
        }
        // An export that was cut short fails here.
        let Ok(body) = response.text().await else {
            continue;
        };
        tally.succeeded.fetch_add(1, Relaxed);
        match role {
            Role::SignUp => tally.users.lock().unwrap().push(name),
            Role::Event => tally.events.lock().unwrap().push(name),
            Role::Report => {}
            Role::Transfer => _ = tally.transfers.fetch_add(1, Relaxed),
            Role::Export => tally.export_totals.lock().unwrap().push(total(&body)),
        }
        if matches!(role, Role::Transfer | Role::Export | Role::Event) {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

fn request(http: &Client, url: &str, role: Role, name: &str) -> RequestBuilder {
    match role {
        Role::SignUp => http
            .put(format!("{url}/users/{name}"))
            .body("correct horse"),
        Role::Report => http.get(format!("{url}/report/100000")),
        Role::Transfer => {
            let [from, to] = [(); 2].map(|()| fastrand::i64(1..=accounts::COUNT));
            let amount = fastrand::i64(1..=accounts::OPENING_BALANCE);
            http.post(format!("{url}/transfer/{from}/{to}/{amount}"))
        }
        Role::Event => http.put(format!("{url}/events/{name}")),
        Role::Export => http.get(format!("{url}/export")),
    }
}

fn total(csv: &str) -> i64 {
    let balance = |line: &str| line.split_once(',')?.1.parse::<i64>().ok();
    csv.lines().filter_map(balance).sum()
}
