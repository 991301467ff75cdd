//! Writes a [`Dump`]. Times are in seconds, and a call site is `file:line:column`.

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::config::Key;
use crate::metrics::{Dump, RunningTask, WaitingFor, WaitingTasks};

impl Serialize for Dump {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut out = out.serialize_struct("Dump", 6)?;
        out.serialize_field("pool", self.pool_name())?;
        out.serialize_field("state", &self.state.to_string())?;
        out.serialize_field("threads", &self.threads)?;
        out.serialize_field("max_threads", &self.max_threads)?;
        out.serialize_field("running", &self.running)?;
        out.serialize_field("waiting", &self.waiting)?;
        out.end()
    }
}

impl Serialize for RunningTask {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let task = &self.task;
        let run_time = task.run_time.unwrap_or_default();
        let mut out = out.serialize_struct("RunningTask", 11)?;
        out.serialize_field("thread_name", &self.thread_name)?;
        out.serialize_field("thread_id", &self.thread_id)?;
        out.serialize_field("id", &task.id.to_string())?;
        out.serialize_field("location", &task.location.to_string())?;
        out.serialize_field("name", &task.name)?;
        out.serialize_field("span", &task.span)?;
        out.serialize_field("tenant", &task.tenant().map(Key::to_string))?;
        out.serialize_field("serial_key", &task.serial_key().map(Key::to_string))?;
        out.serialize_field("run_time_seconds", &run_time.as_secs_f64())?;
        out.serialize_field("is_cancelled", &self.is_cancelled())?;
        out.serialize_field("waiting_for", &self.waiting_for)?;
        out.end()
    }
}

impl Serialize for WaitingFor {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (kind, fields) = match self {
            WaitingFor::LeaseCaller => ("lease_caller", 1),
            WaitingFor::StreamReader => ("stream_reader", 1),
            WaitingFor::BlockingIo => ("blocking_io", 1),
            WaitingFor::Task { .. } => ("task", 4),
        };
        let mut out = out.serialize_struct("WaitingFor", fields)?;
        out.serialize_field("kind", kind)?;
        if let WaitingFor::Task { id, pool, location } = self {
            out.serialize_field("id", &id.to_string())?;
            out.serialize_field("pool", &**pool)?;
            out.serialize_field("location", &location.to_string())?;
        }
        out.end()
    }
}

impl Serialize for WaitingTasks {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut out = out.serialize_struct("WaitingTasks", 4)?;
        out.serialize_field("location", &self.location.to_string())?;
        out.serialize_field("name", &self.name)?;
        out.serialize_field("count", &self.count)?;
        out.serialize_field("longest_wait_seconds", &self.longest_wait.as_secs_f64())?;
        out.end()
    }
}
