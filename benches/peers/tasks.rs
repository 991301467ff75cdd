//! What a task does.

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, thread};

use rusqlite::Connection;
use tempfile::TempDir;

/// Few enough to stay in each connection's cache, so that no query waits for the disk.
const TABLE_ROWS: i64 = 1000;
/// One page, so that the cost is in the system calls and not in copying.
const FILE_BYTES: usize = 4096;
/// Work that costs about as much as handing it to another thread.
const SMALL_STEPS: usize = 2000;
/// Work that costs several times as much as handing it to another thread.
const COMPUTE_STEPS: usize = 10_000;
/// Work that is just too long for a caller to wait for.
const LONG_STEPS: usize = 60_000;
/// Among small tasks, one in so many is long.
const LONG_ONE_IN: usize = 5;
/// About as long as a blocking call to a nearby server.
const SLEEP: Duration = Duration::from_millis(1);

/// The database or the file. A process takes one sample, so it has one input at most.
static INPUT: OnceLock<PathBuf> = OnceLock::new();

thread_local! {
    /// The same for every contender, so that only the pool differs.
    static CONNECTION: Connection = Connection::open(input()).unwrap();
}

#[derive(Clone, Copy)]
pub enum Task {
    Query,
    File,
    Small,
    Compute,
    Long,
    /// Mostly `Small`, and at random `Long`.
    Mixed,
    Sleep,
    Empty,
}

impl Task {
    /// The task, and the directory that holds its input until it is dropped.
    pub fn prepare(self) -> (fn(), Option<TempDir>) {
        match self {
            Task::Query => (query, Some(create_input(create_database))),
            Task::File => (read_file, Some(create_input(create_file))),
            Task::Small => (multiply_add::<SMALL_STEPS>, None),
            Task::Compute => (multiply_add::<COMPUTE_STEPS>, None),
            Task::Long => (multiply_add::<LONG_STEPS>, None),
            Task::Mixed => (mixed, None),
            Task::Sleep => (sleep, None),
            Task::Empty => (empty, None),
        }
    }
}

fn create_input(create: fn()) -> TempDir {
    let directory = TempDir::new().unwrap();
    INPUT.set(directory.path().join("input")).unwrap();
    create();
    directory
}

fn input() -> &'static PathBuf {
    INPUT.get().expect("a prepared task")
}

fn create_database() {
    let mut connection = Connection::open(input()).unwrap();
    connection
        .pragma_update(None, "journal_mode", "WAL")
        .unwrap();
    let transaction = connection.transaction().unwrap();
    let create = "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT NOT NULL)";
    transaction.execute(create, []).unwrap();
    for id in 0..TABLE_ROWS {
        let insert = "INSERT INTO users VALUES (?1, 'user ' || ?1)";
        transaction.execute(insert, [id]).unwrap();
    }
    transaction.commit().unwrap();
}

fn query() {
    CONNECTION.with(|connection| {
        let select = "SELECT name FROM users WHERE id = ?1";
        let mut statement = connection.prepare_cached(select).unwrap();
        let id = fastrand::i64(0..TABLE_ROWS);
        let name: String = statement.query_row([id], |row| row.get(0)).unwrap();
        black_box(name);
    });
}

fn create_file() {
    fs::write(input(), [0; FILE_BYTES]).unwrap();
}

fn read_file() {
    black_box(fs::read(input()).unwrap());
}

fn multiply_add<const STEPS: usize>() {
    /// Any factor would do, as long as the compiler cannot see it.
    const FACTOR: u64 = 6_364_136_223_846_793_005;
    let factor = black_box(FACTOR);
    black_box((0..STEPS).fold(1_u64, |x, _| {
        black_box(x).wrapping_mul(factor).wrapping_add(1)
    }));
}

fn mixed() {
    if fastrand::usize(..LONG_ONE_IN) == 0 {
        multiply_add::<LONG_STEPS>();
    } else {
        multiply_add::<SMALL_STEPS>();
    }
}

pub fn sleep() {
    thread::sleep(SLEEP);
}

pub fn empty() {}
