//! One task's life, from its closure to its handle. It knows its pool only as a [`Host`].

mod cell;
mod clock_hold;
mod context;
mod handle;
mod header;
mod raw;
mod token;
mod unstarted;
mod work;

pub(crate) use cell::Cell;
pub(crate) use context::{Capture, Context, has_subscriber};
pub use handle::{CancelHandle, CancelOnDrop, JoinHandle};
pub(crate) use header::{Header, Host, Link, Options, Parent};
pub use raw::CancelOutcome;
pub(crate) use raw::{Control, Join, Ran, Site, TaskHook, TaskRef};
pub use token::{CancelToken, Cancelled, OnCancel};
pub use unstarted::Unstarted;
pub use work::{Cancellable, Task, cancellable};
