//! `BlockingIo` and `Sender::writer`. `tests/gzip.rs` has them behind HTTP.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use coremax::{BlockingIo, JoinErrorKind, Pool, cancellable};
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};

use crate::support::*;

type Socket = BlockingIo<BufReader<DuplexStream>>;

/// Each of these would go on for ever against a silent peer.
const WAITS: [fn(&mut Socket) -> io::Result<()>; 3] = [
    |socket| socket.read_to_end(&mut Vec::new()).map(drop),
    |socket| socket.read_line(&mut String::new()).map(drop),
    |socket| socket.write_all(&[0; 100]),
];

#[tokio::test]
async fn bytes_go_both_ways_and_each_side_sees_the_end() {
    let (socket, mut peer) = duplex(4);
    let echo = Pool::fixed(1).enqueue(cancellable(|token| {
        let mut socket = token.blocking_io(BufReader::new(socket));
        let lines = (&mut socket).lines().collect::<io::Result<Vec<_>>>()?;
        socket.write_all(lines.join("+").as_bytes())?;
        socket.flush()?;
        socket.shutdown().map(|()| socket.into_inner())
    }));
    peer.write_all(b"the first\nthe second").await.unwrap();
    peer.shutdown().await.unwrap();
    let mut answer = String::new();
    peer.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "the first+the second");
    echo.await.unwrap().unwrap();
}

#[test]
fn a_cancel_ends_each_wait_with_an_error_even_if_the_peer_closes_too() {
    for (wait, closes) in WAITS
        .into_iter()
        .flat_map(|wait| [(wait, false), (wait, true)])
    {
        let (pool, (socket, peer)) = (Pool::fixed(1), duplex(4));
        let (begun, results) = (Counter::default(), Journal::default());
        let (begin, noted) = (begun.calls(), results.clone());
        let handle = pool.submit(cancellable(move |token| {
            let mut socket = token.blocking_io(BufReader::new(socket));
            begin();
            noted.push(wait(&mut socket).map_err(|error| error.kind()));
        }));
        until_eq(|| begun.get(), 1);
        handle.cancel();
        let _open = Some(peer).filter(|_| !closes);
        resolve(handle.stopped());
        assert_eq!(results.entries(), [Err(ErrorKind::Other)]);
    }
}

#[test]
fn a_silent_peer_times_out_with_no_runtime() {
    for wait in WAITS {
        let (socket, _peer) = duplex(4);
        let task = cancellable(move |token| {
            wait(&mut token.blocking_io(BufReader::new(socket)).idle_timeout(SOON))
        });
        let error = join(Pool::fixed(1).submit(task)).unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
}

#[test]
fn a_writer_sends_each_write_but_an_empty_one() {
    let chunks = Pool::fixed(1).stream::<Vec<u8>, io::Error>(0, |sender| {
        let mut writer = sender.writer(HOUR);
        assert_eq!(writer.write(b"")?, 0);
        writer.write_all(b"one")?;
        writer.write_all(b"two")
    });
    let chunks = resolve(chunks.map(Result::unwrap).collect::<Vec<_>>());
    assert_eq!(chunks, [b"one", b"two"]);
}

#[test]
fn a_writer_whose_reader_stalls_ends_the_stream_with_an_error() {
    let pool = Pool::fixed(1);
    let mut chunks = pool.stream::<Vec<u8>, io::Error>(1, |sender| {
        io::copy(&mut io::repeat(0), &mut sender.writer(SOON)).map(drop)
    });
    resolve(chunks.next()).unwrap().unwrap();
    until_eq(|| pool.metrics().failed(JoinErrorKind::TimedOut), 1);
    let last = resolve(chunks.collect::<Vec<_>>()).pop().unwrap();
    assert_eq!(last.unwrap_err().kind(), ErrorKind::TimedOut);
}
