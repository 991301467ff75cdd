//! A transfer between two accounts, in one transaction that spans awaits.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use coremax::{Lease, TaskOptions};
use futures::future::BoxFuture;
use rusqlite::Connection;

use crate::accounts;
use crate::failure::Failure;
use crate::tenant::ForTenant;

#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: i64,
    pub to: i64,
    pub amount: i64,
}

/// Asks another service whether a transfer may go ahead.
pub type Approver = Arc<dyn Fn(Transfer) -> BoxFuture<'static, bool> + Send + Sync>;

/// If this fails, or the client leaves, the lease is dropped. That rolls the transaction back.
pub async fn handle(
    ForTenant(app): ForTenant,
    Path((from, to, amount)): Path<(i64, i64, NonZeroU32)>,
) -> Result<StatusCode, Failure> {
    let amount = amount.get().into();
    // An account pays in the order of its requests, and those that wait hold no worker.
    let in_order = app.transfers.with(TaskOptions::new().serial(from));
    let mut lease = in_order.lease(&app.connection).await??;
    execute(&mut lease, "BEGIN IMMEDIATE").await?;
    let status = move_money(&mut lease, Transfer { from, to, amount }, &app.approver).await?;
    let end = match status {
        StatusCode::OK => "COMMIT",
        _ => "ROLLBACK",
    };
    execute(&mut lease, end).await?;
    // The transaction is over, so a deadline that passes now must not change the answer.
    let _ = lease.finish().await;
    Ok(status)
}

async fn move_money(
    lease: &mut Lease<Connection>,
    transfer: Transfer,
    approver: &Approver,
) -> Result<StatusCode, Failure> {
    if !add(lease, transfer.from, -transfer.amount).await? {
        return Ok(StatusCode::UNPROCESSABLE_ENTITY);
    }
    if !approver(transfer).await {
        return Ok(StatusCode::FORBIDDEN);
    }
    if !add(lease, transfer.to, transfer.amount).await? {
        return Ok(StatusCode::UNPROCESSABLE_ENTITY);
    }
    Ok(StatusCode::OK)
}

async fn add(lease: &mut Lease<Connection>, account: i64, amount: i64) -> Result<bool, Failure> {
    let add = move |db: &mut Connection| accounts::add(db, account, amount);
    Ok(lease.call(add).await??)
}

async fn execute(lease: &mut Lease<Connection>, sql: &'static str) -> Result<(), Failure> {
    Ok(lease.call(move |db| db.execute_batch(sql)).await??)
}
