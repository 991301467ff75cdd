//! How each kind of setting is spelt.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::config::RejectionPolicy::{Abort, CallerRuns, Discard, DiscardOldest, NewThread, Wait};
use crate::config::{Growth, Order, Queue, RejectionPolicy, ThreadPriority};

/// A value as a file has it. It is displayed as it would be in an environment variable, if it can
/// be in one, and otherwise in words that no setting accepts.
#[derive(Deserialize, Serialize)]
#[serde(untagged, deny_unknown_fields)]
pub(super) enum Spelling {
    Switch(bool),
    Number(usize),
    Negative(i64),
    Fraction(f64),
    Text(String),
    Table {
        wait: Option<Box<Spelling>>,
    },
    /// No setting accepts this. It is read all the same, so that the error can name the field.
    #[serde(skip_serializing)]
    Other(IgnoredAny),
}

impl fmt::Display for Spelling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Spelling::Switch(switch) => write!(f, "{switch}"),
            Spelling::Number(number) => write!(f, "{number}"),
            Spelling::Negative(number) => write!(f, "{number}"),
            Spelling::Fraction(number) => write!(f, "{number:?}"),
            Spelling::Text(text) => f.write_str(text),
            Spelling::Table { .. } => f.write_str("a table"),
            Spelling::Other(_) => f.write_str("another kind of value"),
        }
    }
}

impl Spelling {
    fn text(value: impl ToString) -> Spelling {
        Spelling::Text(value.to_string())
    }

    /// TOML's integers end at `i64::MAX`, so a larger count is written as text.
    fn count(count: usize) -> Spelling {
        i64::try_from(count).map_or(Spelling::text(count), |_| Spelling::Number(count))
    }

    /// Environment variables are all text, so a number or a switch may be too.
    fn parse<T: FromStr>(&self) -> Option<T> {
        self.to_string().trim().to_lowercase().parse().ok()
    }

    /// Whether this is `word`, in any letter case, and with `_`, `-` or nothing between its parts.
    fn is(&self, word: &str) -> bool {
        let plain = |text: &str| text.trim().to_lowercase().replace(['_', '-'], "");
        plain(&self.to_string()) == plain(word)
    }

    /// The one of `values` that is displayed as this word.
    fn one_of<T: Copy + ToString>(&self, values: &[T]) -> Option<T> {
        values
            .iter()
            .copied()
            .find(|value| self.is(&value.to_string()))
    }
}

pub(super) struct Format<T> {
    /// Completes the sentence "expected `field` to be".
    pub(super) accepts: &'static str,
    pub(super) read: fn(&Spelling) -> Option<T>,
    pub(super) write: fn(T) -> Spelling,
}

pub(super) const SWITCH: Format<bool> = Format {
    accepts: "true or false",
    read: Spelling::parse,
    write: Spelling::Switch,
};

pub(super) const COUNT: Format<usize> = Format {
    accepts: "a whole number, such as 8",
    read: Spelling::parse,
    write: Spelling::count,
};

pub(super) const COUNT_OR_UNBOUNDED: Format<usize> = Format {
    accepts: r#"a whole number, such as 1000, or "unbounded""#,
    read: |found| match found {
        _ if found.is("unbounded") => Some(usize::MAX),
        _ => found.parse(),
    },
    write: |count| match count {
        usize::MAX => Spelling::text("unbounded"),
        _ => Spelling::count(count),
    },
};

pub(super) const DURATION: Format<Duration> = Format {
    accepts: r#"a duration with its unit, such as "250ms", "30s" or "5m", or "never""#,
    read: |found| match found {
        _ if found.is("never") => Some(Duration::MAX),
        Spelling::Text(text) => parse_duration(text),
        _ => None,
    },
    write: |time| match time {
        Duration::MAX => Spelling::text("never"),
        _ => Spelling::text(humantime::format_duration(time)),
    },
};

pub(super) const QUEUE: Format<Queue> = Format {
    accepts: r#"a whole number, such as 64, or "unbounded" or "rendezvous""#,
    read: |found| match found.parse() {
        Some(slots) => Some(Queue::Bounded(slots)),
        None => found.one_of(&[Queue::Unbounded, Queue::Rendezvous]),
    },
    write: |queue| match queue {
        Queue::Bounded(slots) => Spelling::count(slots),
        _ => Spelling::text(queue),
    },
};

pub(super) const ORDER: Format<Order> = Format {
    accepts: r#""fifo" or "adaptive""#,
    read: |found| match found {
        // Version 1 of the format has this word for what `Fifo` does.
        _ if found.is("priority") => Some(Order::Fifo),
        _ => found.one_of(&[Order::Fifo, Order::Adaptive]),
    },
    write: Spelling::text,
};

pub(super) const GROWTH: Format<Growth> = Format {
    accepts: r#""queue_first", "threads_first" or "auto""#,
    read: |found| found.one_of(&[Growth::QueueFirst, Growth::ThreadsFirst, Growth::Auto]),
    write: Spelling::text,
};

pub(super) const PRIORITY: Format<ThreadPriority> = Format {
    accepts: r#""normal" or "low""#,
    read: |found| found.one_of(&[ThreadPriority::Normal, ThreadPriority::Low]),
    write: Spelling::text,
};

pub(super) const REJECTION: Format<RejectionPolicy> = Format {
    accepts: "\"abort\", \"caller_runs\", \"discard\", \"discard_oldest\", \"new_thread\", \
              or a table with only `wait`, such as { wait = \"5s\" }",
    read: |found| match found {
        Spelling::Table { wait } => (DURATION.read)(wait.as_ref()?).map(Wait),
        _ => found.one_of(&[Abort, CallerRuns, Discard, DiscardOldest, NewThread]),
    },
    write: |policy| match policy {
        Wait(limit) => Spelling::Table {
            wait: Some(Box::new((DURATION.write)(limit))),
        },
        _ => Spelling::text(policy),
    },
};

/// Adds up terms such as `1m` and `30s` one at a time, because humantime panics if some sums
/// overflow. It refuses `M`, which humantime reads as months and people mean as minutes.
fn parse_duration(mut text: &str) -> Option<Duration> {
    let mut total = None;
    while !text.trim().is_empty() {
        let unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
        let rest = unit.trim_start_matches(char::is_alphabetic);
        let term = text
            .strip_suffix(rest)
            .filter(|_| unit.strip_suffix(rest) != Some("M"))?;
        let time = humantime::parse_duration(&term.trim().to_lowercase()).ok()?;
        total = Some(time.checked_add(total.unwrap_or_default())?);
        text = rest;
    }
    total
}
