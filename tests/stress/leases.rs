//! A lease that ends in a random way. No one may find its transaction still open.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use coremax::{JoinError, Pool, WorkerLocal};
use fastrand::Rng;
use futures::FutureExt;

use crate::support::OnDrop;
use crate::{Books, panic_quietly};

pub struct Connection {
    in_transaction: Rc<Cell<bool>>,
    _capture: OnDrop,
}

pub type Local = WorkerLocal<Connection, ()>;

pub fn local(books: &Arc<Books>) -> Local {
    let books = Arc::clone(books);
    WorkerLocal::new(
        move || {
            let connection = Connection {
                in_transaction: Rc::default(),
                _capture: books.capture(),
            };
            (fastrand::u8(..8) > 0).then_some(connection).ok_or(())
        },
        |db| {
            db.in_transaction.set(false);
            fastrand::bool()
        },
    )
}

pub async fn transact(
    pool: &Pool,
    local: &Local,
    mut rng: Rng,
    books: &Books,
) -> Result<(), JoinError> {
    let Ok(mut lease) = pool.lease(local).await? else {
        return Ok(());
    };
    let was_open = lease.call(|db| db.in_transaction.replace(true)).await?;
    assert!(!was_open, "a transaction was inherited");
    let capture = books.capture();
    let commit = move |db: &mut Connection| (db.in_transaction.take(), capture);
    match rng.u8(..6) {
        0 => return Ok(()),
        1 => assert!(lease.call(|_| panic_quietly()).await.is_err()),
        2 => _ = lease.call(|_| panic_quietly()).now_or_never(),
        3 => _ = lease.call(commit).now_or_never(),
        _ => assert!(lease.call(commit).await?.0, "the value was shared"),
    }
    match rng.u8(..4) {
        0 => lease.finish().now_or_never().unwrap_or(Ok(())),
        _ => lease.finish().await,
    }
}
