//! The SQL for accounts. Nothing here is async.

use rusqlite::Connection;

use crate::store::BoxError;

/// Enough that an export is longer than its buffer.
pub const COUNT: i64 = 100;
/// A round number, so that an export is easy to read.
pub const OPENING_BALANCE: i64 = 1_000;

/// Opens the accounts 1 to `COUNT`.
pub fn create(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL)")?;
    let open = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?1)
                INSERT INTO accounts SELECT i, ?2 FROM n";
    db.execute(open, [COUNT, OPENING_BALANCE]).map(drop)
}

/// False if there is no such account, or its balance would go below zero.
pub fn add(db: &Connection, account: i64, amount: i64) -> rusqlite::Result<bool> {
    let sql = "UPDATE accounts SET balance = balance + ?2 WHERE id = ?1 AND balance + ?2 >= 0";
    Ok(db.prepare_cached(sql)?.execute([account, amount])? == 1)
}

/// Visits each account and its balance. One statement reads one snapshot, so the balances add up.
pub fn for_each(
    db: &Connection,
    mut visit: impl FnMut(i64, i64) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let mut statement = db.prepare_cached("SELECT id, balance FROM accounts")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        visit(row.get(0)?, row.get(1)?)?;
    }
    Ok(())
}
