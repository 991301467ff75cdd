//! A server in Tomcat's shape: a latch limits connections, one loop accepts them, tokio is the
//! poller, and a threads-first pool does the blocking work. It drives itself on loopback.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use coremax::{Growth, LimitLatch, Pool, Queue};
use futures::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const CLIENTS: usize = 40;
const REQUESTS_EACH: usize = 3;

/// Counts open connections without the latch's help.
#[derive(Default)]
struct Census {
    open: AtomicUsize,
    peak: AtomicUsize,
}

async fn accept(
    listener: TcpListener,
    latch: LimitLatch,
    pool: Pool,
    census: Arc<Census>,
) -> io::Result<()> {
    loop {
        // Before `accept`, so that clients beyond the limit wait in the kernel's backlog.
        let permit = latch.acquire().await;
        let (socket, _) = listener.accept().await?;
        census
            .peak
            .fetch_max(census.open.fetch_add(1, SeqCst) + 1, SeqCst);
        let (pool, census) = (pool.clone(), Arc::clone(&census));
        tokio::spawn(async move {
            if let Err(error) = converse(socket, &pool).await {
                eprintln!("a connection failed: {error}");
            }
            census.open.fetch_sub(1, SeqCst);
            drop(permit);
        });
    }
}

/// A connection holds a worker only while it has a request.
async fn converse(mut socket: TcpStream, pool: &Pool) -> io::Result<()> {
    let (reader, mut writer) = socket.split();
    let mut requests = BufReader::new(reader).lines();
    while let Some(request) = requests.next_line().await? {
        let servlet = move || {
            std::thread::sleep(Duration::from_millis(10));
            request.to_uppercase() + "\n"
        };
        writer
            .write_all(pool.run(servlet).await?.as_bytes())
            .await?;
    }
    Ok(())
}

async fn client(server: SocketAddr) -> io::Result<()> {
    let mut socket = BufReader::new(TcpStream::connect(server).await?);
    for _ in 0..REQUESTS_EACH {
        let mut reply = String::new();
        socket.write_all(b"ping\n").await?;
        socket.read_line(&mut reply).await?;
        assert_eq!(reply, "PING\n");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let pool = Pool::builder()
        .name("http-exec")
        .core_threads(2)
        .max_threads(8)
        .queue(Queue::Bounded(16))
        .growth(Growth::ThreadsFirst)
        .build()?;
    let (latch, census) = (LimitLatch::new(0), Arc::<Census>::default());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let acceptor = tokio::spawn(accept(
        listener,
        latch.clone(),
        pool.clone(),
        Arc::clone(&census),
    ));

    println!("clients  limit  most connections  most threads");
    for limit in [4, 12] {
        latch.set_limit(limit);
        try_join_all((0..CLIENTS).map(|_| client(address))).await?;
        let (peak, threads) = (census.peak.load(SeqCst), pool.metrics().largest_threads());
        println!("{CLIENTS:>7}  {limit:>5}  {peak:>16}  {threads:>12}");
        assert!(peak <= limit, "the limit did not hold");
    }
    acceptor.abort();
    pool.shutdown().await;
    Ok(())
}
