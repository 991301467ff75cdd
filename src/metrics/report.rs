//! A dump as text.

use std::fmt::{self, Display, Formatter};
use std::mem;

use indexmap::IndexMap;

use super::{Dump, RunningTask, WaitingFor, WaitingTasks};

/// The most entries in each of the report's two lists, so that both fit on a screen.
const MAX_ENTRIES: usize = 10;

/// Longer text of the user's is cut. A UUID fits, with a prefix.
const MAX_CHARS: usize = 64;

/// The user's text, in quotes and with its line breaks and control characters escaped.
pub(super) struct Quoted<T>(pub(super) T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        match text.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &text[..end]),
            None => write!(f, "{text:?}"),
        }
    }
}

impl Display for Dump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "pool {} ({}) has {} of at most {} threads",
            Quoted(&self.pool),
            self.state,
            self.threads,
            self.max_threads
        )?;
        write_running(f, &self.running)?;
        write_waiting(f, &self.waiting)
    }
}

fn write_running(f: &mut Formatter<'_>, tasks: &[RunningTask]) -> fmt::Result {
    write!(f, "\n{} running", tasks.len())?;
    if tasks.len() <= MAX_ENTRIES {
        return tasks.iter().try_for_each(|task| write!(f, "\n  {task}"));
    }
    // The oldest task stands for those like it, so that a crowd of them hides no other kind.
    let mut kinds = IndexMap::new();
    for running in tasks {
        let task = &running.task;
        let wait = running.waiting_for.as_ref().map(mem::discriminant);
        let kind = (
            task.location,
            task.name(),
            task.span,
            running.is_cancelled(),
            wait,
        );
        kinds.entry(kind).or_insert((running, 0)).1 += 1;
    }
    let mut rest = tasks.len();
    for (oldest, count) in kinds.into_values().take(MAX_ENTRIES) {
        write!(f, "\n  {oldest}")?;
        if count > 1 {
            write!(f, "\n    and {} more like it", count - 1)?;
        }
        rest -= count;
    }
    write_rest(f, rest)
}

fn write_waiting(f: &mut Formatter<'_>, groups: &[WaitingTasks]) -> fmt::Result {
    let mut rest = groups.iter().map(WaitingTasks::count).sum();
    write!(f, "\n{rest} waiting")?;
    for group in groups.iter().take(MAX_ENTRIES) {
        write!(f, "\n  {group}")?;
        rest -= group.count;
    }
    write_rest(f, rest)
}

fn write_rest(f: &mut Formatter<'_>, rest: usize) -> fmt::Result {
    if rest > 0 {
        write!(f, "\n  and {rest} others")?;
    }
    Ok(())
}

impl Display for RunningTask {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "thread {}", Quoted(&self.thread_name))?;
        if let Some(id) = self.thread_id {
            write!(f, " ({id})")?;
        }
        write!(f, ": {}", self.task)?;
        if let Some(waiting_for) = &self.waiting_for {
            write!(f, ", waits for {waiting_for}")?;
        }
        Ok(())
    }
}

impl Display for WaitingFor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            WaitingFor::LeaseCaller => f.write_str("its lease's caller"),
            WaitingFor::StreamReader => f.write_str("its stream's reader"),
            WaitingFor::BlockingIo => f.write_str("a BlockingIo"),
            WaitingFor::Task { id, pool, location } => {
                write!(f, "task {id} of pool {} from {location}", Quoted(pool))
            }
        }
    }
}

impl Display for WaitingTasks {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.count)?;
        if let Some(name) = &self.name {
            write!(f, " {}", Quoted(name))?;
        }
        write!(
            f,
            " from {}, for up to {:.1?}",
            self.location, self.longest_wait
        )
    }
}
