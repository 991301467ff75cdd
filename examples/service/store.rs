//! The blocking work: SQLite and password hashing. Nothing here is async.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use argon2::{Algorithm, Argon2, Params, Version};
use coremax::WorkerLocal;
use rusqlite::Connection;

use crate::accounts;

pub type BoxError = Box<dyn Error + Send + Sync>;

/// Lighter than real passwords need, so that the demonstration is short.
const HASH_KIB: u32 = 8 * 1024;
const HASH_PASSES: u32 = 1;

/// How often a query that waits for a lock tries again, and looks whether it has been cancelled.
const LOCK_RETRY: Duration = Duration::from_millis(1);

thread_local! {
    /// SQLite's own interrupt does not end a wait for a lock, so the busy handler reads this.
    static IS_CANCELLED: Arc<AtomicBool> = Arc::default();
}

/// One connection for each worker. A cancel stops its query, and a failure rolls it back.
pub fn connections(path: PathBuf) -> WorkerLocal<Connection, rusqlite::Error> {
    WorkerLocal::builder(move || open(&path))
        .reset(|db| db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok())
        .interrupt(|db| {
            let query = db.get_interrupt_handle();
            let is_cancelled = IS_CANCELLED.with(Arc::clone);
            is_cancelled.store(false, Relaxed);
            move || {
                is_cancelled.store(true, Relaxed);
                query.interrupt();
            }
        })
        .build()
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_handler(Some(|_tries| {
        thread::sleep(LOCK_RETRY);
        !IS_CANCELLED.with(|flag| flag.load(Relaxed))
    }))?;
    Ok(db)
}

pub fn create(path: &Path) -> rusqlite::Result<()> {
    let db = Connection::open(path)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE users (name TEXT PRIMARY KEY, salt BLOB NOT NULL, hash BLOB NOT NULL);
         CREATE TABLE sessions (user TEXT NOT NULL, expires INTEGER NOT NULL);
         CREATE TABLE events (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);",
    )?;
    accounts::create(&db)
}

pub struct Credentials {
    salt: [u8; 16],
    hash: [u8; 32],
}

pub fn hash_password(password: &[u8]) -> Result<Credentials, BoxError> {
    let (mut salt, mut hash) = ([0; 16], [0; 32]);
    getrandom::fill(&mut salt)?;
    let params = Params::new(HASH_KIB, HASH_PASSES, 1, None)?;
    let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
    argon2.hash_password_into(password, &salt, &mut hash)?;
    Ok(Credentials { salt, hash })
}

/// Adds a user, with a session that lasts a second. False if the name is taken.
pub fn add_user(db: &mut Connection, name: &str, login: &Credentials) -> rusqlite::Result<bool> {
    let transaction = db.transaction()?;
    let user = (name, login.salt, login.hash);
    let added = transaction.execute("INSERT OR IGNORE INTO users VALUES (?1, ?2, ?3)", user)? == 1;
    if added {
        transaction.execute("INSERT INTO sessions VALUES (?1, unixepoch() + 1)", [name])?;
    }
    transaction.commit()?;
    Ok(added)
}

pub fn remove_expired_sessions(db: &mut Connection) -> rusqlite::Result<usize> {
    db.execute("DELETE FROM sessions WHERE expires <= unixepoch()", [])
}

/// A query that takes as long as its caller likes.
pub fn report(db: &Connection, rows: i64) -> rusqlite::Result<i64> {
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?1)
               SELECT count(*) FROM n";
    db.query_row(sql, [rows], |row| row.get(0))
}
