//! The manual's recipe for stopping under actix, as a real process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

#[test]
fn every_accepted_write_is_saved_after_sigterm() {
    const WRITES: usize = 200;
    let mut command = Command::new(env!("CARGO_BIN_EXE_coremax-actix"));
    let mut server = command
        .arg("127.0.0.1:0")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let first = lines.next().unwrap().unwrap();
    for _ in 0..WRITES {
        let mut client = TcpStream::connect(first.trim_start_matches("listening on ")).unwrap();
        let request = "POST / HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n";
        client.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        client.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 202"), "{response}");
    }
    kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    assert_eq!(lines.count(), WRITES);
    assert!(server.wait().unwrap().success());
}

#[test]
fn the_manual_shows_this_program() {
    assert!(include_str!("../../../docs/recipes.md").contains(include_str!("../src/main.rs")));
}
