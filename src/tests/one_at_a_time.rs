//! A queue rule that holds tasks back, to test that nothing starts without asking the queue.

use crate::TaskId;
use crate::scheduler::StartRule;
use crate::task::{Header, TaskRef};

/// Tasks that have a name run one at a time.
#[derive(Default)]
pub(crate) struct OneAtATime {
    current: Option<TaskId>,
    held: Vec<TaskRef>,
}

impl StartRule for OneAtATime {
    fn allows(&self, task: &Header) -> bool {
        task.name().is_none() || self.current.is_none()
    }

    fn acquire(&mut self, task: &Header) {
        if task.name().is_some() {
            assert_eq!(self.current.replace(task.id), None, "two tasks started");
        }
    }

    fn release(&mut self, task: &Header) -> Option<TaskRef> {
        task.name()?;
        assert_eq!(self.current.take(), Some(task.id), "an end with no start");
        let next = (!self.held.is_empty()).then(|| self.held.remove(0))?;
        self.acquire(next.header());
        Some(next)
    }

    fn held(&mut self) -> &mut Vec<TaskRef> {
        &mut self.held
    }

    fn held_len(&self) -> usize {
        self.held.len()
    }
}
