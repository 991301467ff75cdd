//! The other processes: HTTP clients, and neighbours that keep a CPU busy.
//!
//! Each is this program again, with its role in an environment variable.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{micros, quantiles};

const ROLE: &str = "COREMAX_BENCH_ROLE";

/// A neighbour stops by itself after this long, in case its parent could not kill it.
const LONGEST_BUSY: Duration = Duration::from_secs(60);

/// Every response of the server ends with this, and fits one read.
pub const END_OF_BODY: &str = "\n";
const RESPONSE_BYTES: usize = 512;

/// A process that is killed when this is dropped.
pub struct Process(Child);

impl Process {
    /// Keeps `connections` asking for `path`, each as soon as it has its last answer. It reports
    /// how many answers came, and in how many seconds.
    pub fn flood(port: u16, path: &str, connections: usize, period: Duration) -> Process {
        let millis = period.as_millis();
        Process::start(format!("flood {port} {path} {connections} {millis}"))
    }

    /// Asks for `path` once a millisecond, or as soon as a late answer has come. It reports how many
    /// answers came, and their p99 latency in microseconds.
    pub fn probe(port: u16, path: &str, period: Duration) -> Process {
        Process::start(format!("probe {port} {path} 1 {}", period.as_millis()))
    }

    pub fn busy() -> Process {
        Process::start("busy".into())
    }

    fn start(role: String) -> Process {
        let mut command = Command::new(env::current_exe().unwrap());
        let command = command.env(ROLE, role).stdout(Stdio::piped());
        Process(command.spawn().expect("a client process"))
    }

    /// Waits for the process's two figures.
    pub fn report(mut self) -> [f64; 2] {
        let mut printed = String::new();
        let mut output = self.0.stdout.take().unwrap();
        output.read_to_string(&mut printed).unwrap();
        let figures = printed.split_whitespace().map(|each| each.parse().unwrap());
        Vec::from_iter(figures)
            .try_into()
            .expect("the client failed")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Plays this process's role, and returns whether it has one.
pub fn play_role() -> bool {
    let Ok(role) = env::var(ROLE) else {
        return false;
    };
    let [kind, port, path, connections, millis] = Vec::from_iter(role.split(' '))[..] else {
        let start = Instant::now();
        compute_until(|| start.elapsed() >= LONGEST_BUSY);
        return true;
    };
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let (port, period) = (port.parse().unwrap(), millis.parse().unwrap());
    let (request, period) = (request.as_bytes(), Duration::from_millis(period));
    let [first, second] = match kind {
        "flood" => flood(port, request, connections.parse().unwrap(), period),
        _ => probe(port, request, period),
    };
    println!("{first} {second}");
    true
}

/// Computes, and asks `is_done` every few microseconds.
pub fn compute_until(is_done: impl Fn() -> bool) {
    const STEPS_PER_LOOK: u64 = 20_000;
    while !is_done() {
        black_box((0..STEPS_PER_LOOK).fold(1_u64, |x, n| black_box(x).wrapping_mul(n)));
    }
}

fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

#[track_caller]
fn check(response: &[u8]) {
    let is_whole = response.ends_with(END_OF_BODY.as_bytes()) && !response.ends_with(b"\r\n");
    assert!(response.starts_with(b"HTTP/1.1 200") && is_whole);
}

fn flood(port: u16, request: &[u8], connections: usize, period: Duration) -> [f64; 2] {
    let sockets = Vec::from_iter((0..connections).map(|_| connect(port)));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_io().build().unwrap().block_on(async {
        let start = Instant::now();
        let ask = |socket: TcpStream| {
            socket.set_nonblocking(true).unwrap();
            let mut socket = tokio::net::TcpStream::from_std(socket).unwrap();
            let request = request.to_vec();
            tokio::spawn(async move {
                let (mut response, mut answers) = ([0; RESPONSE_BYTES], 0);
                while start.elapsed() < period {
                    socket.write_all(&request).await.unwrap();
                    let length = socket.read(&mut response).await.unwrap();
                    check(&response[..length]);
                    answers += 1;
                }
                f64::from(answers)
            })
        };
        let answers = join_all(sockets.into_iter().map(ask)).await;
        let answers = answers.into_iter().map(Result::unwrap).sum();
        [answers, start.elapsed().as_secs_f64()]
    })
}

fn probe(port: u16, request: &[u8], period: Duration) -> [f64; 2] {
    const INTERVAL: Duration = Duration::from_millis(1);
    let (mut socket, mut response) = (connect(port), [0; RESPONSE_BYTES]);
    let (start, mut latencies) = (Instant::now(), Vec::new());
    while start.elapsed() < period {
        let sent = Instant::now();
        socket.write_all(request).unwrap();
        let length = socket.read(&mut response).unwrap();
        latencies.push(micros(sent.elapsed()));
        check(&response[..length]);
        thread::sleep(INTERVAL.saturating_sub(sent.elapsed()));
    }
    [latencies.len() as f64, quantiles(&mut latencies, [0.99])[0]]
}
