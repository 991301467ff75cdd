//! The gzip example, over real sockets.

#[path = "../examples/gzip/files.rs"]
mod files;
mod support;

use std::alloc::System;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use coremax::JoinErrorKind;
use files::Files;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::{HOUR, WATCHDOG, until_eq};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Small socket buffers let a small file fill them.
const SOCKET_BUFFER: u32 = 16 * 1024;
/// More than those and the server's own buffers hold.
const LARGE: usize = 1_500_000;
/// An idle limit that a client which is not stalling does not reach.
const SHORT: Duration = Duration::from_secs(1);
/// What a chunked response ends with, if it is whole.
const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

struct Server {
    files: Files,
    address: SocketAddr,
    runtime: Runtime,
    folder: tempfile::TempDir,
}

impl Server {
    fn start(idle_limit: Duration) -> Server {
        let (runtime, folder) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        let files = Files::new(folder.path(), idle_limit).unwrap();
        let _entered = runtime.enter();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_send_buffer_size(SOCKET_BUFFER).unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        let router = files.clone().router();
        runtime.spawn(axum::serve(socket.listen(8).unwrap(), router).into_future());
        Server {
            files,
            address,
            runtime,
            folder,
        }
    }

    /// Sends the head of a request for file 1, whose body has `length` bytes.
    fn begin(&self, method: &str, length: usize) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4 * SOCKET_BUFFER).unwrap();
        let socket = self.runtime.block_on(socket.connect(self.address));
        let mut socket = socket.unwrap().into_std().unwrap();
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(WATCHDOG)).unwrap();
        let head = format!("Host: test\r\nConnection: close\r\nContent-Length: {length}");
        write!(socket, "{method} /files/1 HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
        socket
    }

    fn upload(&self, body: &[u8]) -> String {
        let mut socket = self.begin("PUT", body.len());
        socket.write_all(body).unwrap();
        status(&mut socket)
    }

    /// Sends half of an upload, and returns once a worker has it.
    fn half_an_upload(&self) -> TcpStream {
        let body = gzip(&noise(10_000));
        let mut socket = self.begin("PUT", body.len());
        socket.write_all(&body[..body.len() / 2]).unwrap();
        until_eq(
            || self.files.pool.metrics().queue_wait().count() + self.active(),
            1,
        );
        socket
    }

    fn begin_large_download(&self) -> TcpStream {
        fs::write(self.files.path(1), noise(LARGE)).unwrap();
        let mut socket = self.begin("GET", 0);
        assert_eq!(status(&mut socket), "200");
        socket
    }

    fn active(&self) -> u64 {
        self.files.pool.metrics().active() as u64
    }

    fn assert_nothing_is_stored(&self) {
        until_eq(|| self.active(), 0);
        assert_eq!(fs::read_dir(self.folder.path()).unwrap().count(), 0);
    }
}

fn status(socket: &mut TcpStream) -> String {
    let mut start = [0; b"HTTP/1.1 200".len()];
    socket.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(data, Compression::none());
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

#[test]
fn a_file_comes_back_as_it_went_in() {
    let (server, data) = (Server::start(HOUR), noise(100_000));
    assert_eq!(status(&mut server.begin("GET", 0)), "404");
    assert_eq!(server.upload(&gzip(&data)), "201");
    let packed = server.runtime.block_on(async {
        let http = reqwest::Client::builder().no_proxy().build()?;
        let response = http.get(format!("http://{}/files/1", server.address));
        response.send().await?.bytes().await
    });
    let mut unpacked = Vec::new();
    let packed = packed.unwrap();
    GzDecoder::new(&*packed).read_to_end(&mut unpacked).unwrap();
    assert!(unpacked == data);
}

#[test]
fn a_corrupt_or_short_body_is_refused() {
    let (server, whole) = (Server::start(HOUR), gzip(&noise(1_000)));
    let mut flipped = whole.clone();
    flipped[500] ^= 1;
    for body in [
        &flipped,
        &whole[..500],
        &whole[..whole.len() - 1],
        b"not gzip at all",
        b"",
    ] {
        assert_eq!(server.upload(body), "400");
        server.assert_nothing_is_stored();
    }
}

#[test]
fn an_upload_that_stalls_frees_its_worker() {
    let server = Server::start(SHORT);
    assert_eq!(status(&mut server.half_an_upload()), "408");
    server.assert_nothing_is_stored();
}

#[test]
fn an_upload_that_is_left_halfway_frees_its_worker() {
    let server = Server::start(HOUR);
    drop(server.half_an_upload());
    server.assert_nothing_is_stored();
}

#[test]
fn a_download_that_stalls_frees_its_worker_and_does_not_look_whole() {
    let server = Server::start(SHORT);
    let mut socket = server.begin_large_download();
    until_eq(
        || server.files.pool.metrics().failed(JoinErrorKind::TimedOut),
        1,
    );
    until_eq(|| server.active(), 0);
    let mut rest = Vec::new();
    let _closed_or_reset = socket.read_to_end(&mut rest);
    assert!(rest.len() < LARGE && !rest.ends_with(LAST_CHUNK));
}

#[test]
fn a_download_that_is_left_halfway_frees_its_worker() {
    let server = Server::start(HOUR);
    drop(server.begin_large_download());
    until_eq(
        || server.files.pool.metrics().failed(JoinErrorKind::Cancelled),
        1,
    );
    until_eq(|| server.active(), 0);
}

#[test]
fn memory_does_not_grow_with_the_upload() {
    const MEMBERS: usize = 640;
    /// A fifth of the upload, and more than the other tests of this process hold.
    const LIMIT: usize = 12_000_000;
    let in_use = || {
        HEAP.stats()
            .bytes_allocated
            .saturating_sub(HEAP.stats().bytes_deallocated)
    };
    let (server, member) = (Server::start(HOUR), gzip(&noise(100_000)));
    let mut socket = server.begin("PUT", MEMBERS * member.len());
    for _ in 0..MEMBERS {
        io::copy(&mut &*member, &mut socket).unwrap();
        assert!(in_use() < LIMIT, "{} bytes", in_use());
    }
    assert_eq!(status(&mut socket), "201");
    let stored = fs::metadata(server.files.path(1)).unwrap().len();
    assert_eq!(stored, MEMBERS as u64 * 100_000);
}
