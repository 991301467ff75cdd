//! Reads and writes [`Settings`]. Needs the feature `serde`.
//!
//! It is not derived, because a derived error does not name its field in JSON, and several fields
//! take either a number or a word.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::{self, DeserializeSeed, MapAccess, Unexpected, Visitor};
use serde::ser::{SerializeMap, SerializeStruct};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::{Growth, Order, Queue, RejectionPolicy};
use crate::settings::Settings;

/// How one kind of setting is spelt.
trait Format {
    type Value: Copy;

    /// Completes the sentence "expected `field` to be".
    const ACCEPTS: &str;

    fn write<S: Serializer>(value: Self::Value, out: S) -> Result<S::Ok, S::Error>;

    fn read_text(text: &str) -> Option<Self::Value>;

    fn read_number(_: usize) -> Option<Self::Value> {
        None
    }

    fn read_table<'de, A: MapAccess<'de>>(_: A) -> Result<Option<Self::Value>, A::Error> {
        Ok(None)
    }
}

struct Count;

impl Format for Count {
    type Value = usize;
    const ACCEPTS: &str = "a whole number without quotes, such as 8";

    /// TOML's integers end at `i64::MAX`, so a larger one is written as text.
    fn write<S: Serializer>(count: usize, out: S) -> Result<S::Ok, S::Error> {
        match i64::try_from(count) {
            Ok(count) => out.serialize_i64(count),
            Err(_) => out.collect_str(&count),
        }
    }

    fn read_text(text: &str) -> Option<usize> {
        let count = text.parse().ok()?;
        i64::try_from(count).is_err().then_some(count)
    }

    fn read_number(count: usize) -> Option<usize> {
        Some(count)
    }
}

struct CountOrUnbounded;

impl Format for CountOrUnbounded {
    type Value = usize;
    const ACCEPTS: &str = r#"a whole number without quotes, such as 1000, or "unbounded""#;

    fn write<S: Serializer>(count: usize, out: S) -> Result<S::Ok, S::Error> {
        match count {
            usize::MAX => out.serialize_str("unbounded"),
            _ => Count::write(count, out),
        }
    }

    fn read_text(text: &str) -> Option<usize> {
        match text {
            "unbounded" => Some(usize::MAX),
            _ => Count::read_text(text),
        }
    }

    fn read_number(count: usize) -> Option<usize> {
        Some(count)
    }
}

impl Format for Duration {
    type Value = Duration;
    const ACCEPTS: &str = r#"a duration with its unit, such as "30s" or "250ms", or "never""#;

    fn write<S: Serializer>(duration: Duration, out: S) -> Result<S::Ok, S::Error> {
        match duration {
            Duration::MAX => out.serialize_str("never"),
            _ => out.collect_str(&humantime::format_duration(duration)),
        }
    }

    fn read_text(text: &str) -> Option<Duration> {
        match text {
            "never" => Some(Duration::MAX),
            _ => humantime::parse_duration(text).ok(),
        }
    }
}

impl Format for Queue {
    type Value = Queue;
    const ACCEPTS: &str =
        r#"a whole number without quotes, such as 64, or "unbounded" or "rendezvous""#;

    fn write<S: Serializer>(queue: Queue, out: S) -> Result<S::Ok, S::Error> {
        match queue {
            Queue::Unbounded => out.serialize_str("unbounded"),
            Queue::Rendezvous => out.serialize_str("rendezvous"),
            Queue::Bounded(capacity) => Count::write(capacity, out),
        }
    }

    fn read_text(text: &str) -> Option<Queue> {
        match text {
            "unbounded" => Some(Queue::Unbounded),
            "rendezvous" => Some(Queue::Rendezvous),
            _ => Count::read_text(text).map(Queue::Bounded),
        }
    }

    fn read_number(capacity: usize) -> Option<Queue> {
        Some(Queue::Bounded(capacity))
    }
}

impl Format for Order {
    type Value = Order;
    const ACCEPTS: &str = r#""fifo", "priority" or "adaptive""#;

    fn write<S: Serializer>(order: Order, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(match order {
            Order::Fifo => "fifo",
            Order::Priority => "priority",
            Order::Adaptive => "adaptive",
        })
    }

    fn read_text(text: &str) -> Option<Order> {
        match text {
            "fifo" => Some(Order::Fifo),
            "priority" => Some(Order::Priority),
            "adaptive" => Some(Order::Adaptive),
            _ => None,
        }
    }
}

impl Format for Growth {
    type Value = Growth;
    const ACCEPTS: &str = r#""queue_first", "threads_first" or "auto""#;

    fn write<S: Serializer>(growth: Growth, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(match growth {
            Growth::QueueFirst => "queue_first",
            Growth::ThreadsFirst => "threads_first",
            Growth::Auto => "auto",
        })
    }

    fn read_text(text: &str) -> Option<Growth> {
        match text {
            "queue_first" => Some(Growth::QueueFirst),
            "threads_first" => Some(Growth::ThreadsFirst),
            "auto" => Some(Growth::Auto),
            _ => None,
        }
    }
}

impl Format for RejectionPolicy {
    type Value = RejectionPolicy;
    const ACCEPTS: &str = concat!(
        r#""abort", "caller_runs", "discard", "discard_oldest", "new_thread", "#,
        r#"or a table with only `wait`, such as { wait = "5s" }"#
    );

    fn write<S: Serializer>(policy: RejectionPolicy, out: S) -> Result<S::Ok, S::Error> {
        match policy {
            RejectionPolicy::Abort => out.serialize_str("abort"),
            RejectionPolicy::CallerRuns => out.serialize_str("caller_runs"),
            RejectionPolicy::Discard => out.serialize_str("discard"),
            RejectionPolicy::DiscardOldest => out.serialize_str("discard_oldest"),
            RejectionPolicy::NewThread => out.serialize_str("new_thread"),
            RejectionPolicy::Wait(limit) => {
                let mut table = out.serialize_map(Some(1))?;
                table.serialize_entry("wait", &Writer::<Duration>(limit))?;
                table.end()
            }
        }
    }

    fn read_text(text: &str) -> Option<RejectionPolicy> {
        match text {
            "abort" => Some(RejectionPolicy::Abort),
            "caller_runs" => Some(RejectionPolicy::CallerRuns),
            "discard" => Some(RejectionPolicy::Discard),
            "discard_oldest" => Some(RejectionPolicy::DiscardOldest),
            "new_thread" => Some(RejectionPolicy::NewThread),
            _ => None,
        }
    }

    fn read_table<'de, A: MapAccess<'de>>(mut table: A) -> Result<Option<Self>, A::Error> {
        if table.next_key::<String>()?.as_deref() != Some("wait") {
            return Ok(None);
        }
        let limit = table.next_value_seed(Reader::<Duration>::new("rejection.wait"))?;
        let has_no_more = table.next_key::<String>()?.is_none();
        Ok(limit.filter(|_| has_no_more).map(RejectionPolicy::Wait))
    }
}

struct Writer<F: Format>(F::Value);

impl<F: Format> Serialize for Writer<F> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        F::write(self.0, out)
    }
}

/// Reads one field's value. A null gives `None`.
struct Reader<F> {
    field: &'static str,
    format: PhantomData<F>,
}

impl<F: Format> Reader<F> {
    fn new(field: &'static str) -> Self {
        let format = PhantomData;
        Reader { field, format }
    }

    fn require<E: de::Error>(
        &self,
        value: Option<F::Value>,
        found: Unexpected,
    ) -> Result<Option<F::Value>, E> {
        value.map(Some).ok_or_else(|| E::invalid_value(found, self))
    }
}

impl<'de, F: Format> DeserializeSeed<'de> for Reader<F> {
    type Value = Option<F::Value>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de, F: Format> Visitor<'de> for Reader<F> {
    type Value = Option<F::Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` to be {}", self.field, F::ACCEPTS)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        let value = number.try_into().ok().and_then(F::read_number);
        self.require(value, Unexpected::Unsigned(number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        let value = number.try_into().ok().and_then(F::read_number);
        self.require(value, Unexpected::Signed(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        self.require(F::read_text(text), Unexpected::Str(text))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        self.require(F::read_table(table)?, Unexpected::Map)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        self.deserialize(input)
    }
}

/// One of `FIELDS`. It is checked while the key is read, so that the error points at its line.
struct FieldName(&'static str);

impl<'de> Deserialize<'de> for FieldName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = String::deserialize(input)?;
        match FIELDS.iter().find(|field| **field == name) {
            Some(field) => Ok(FieldName(field)),
            None => Err(de::Error::unknown_field(&name, FIELDS)),
        }
    }
}

struct SettingsReader;

impl<'de> Visitor<'de> for SettingsReader {
    type Value = Settings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a table with any of {}", FIELDS.join(", "))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Settings, A::Error> {
        let (mut settings, mut seen) = (Settings::default(), Vec::new());
        while let Some(FieldName(field)) = table.next_key()? {
            if seen.contains(&field) {
                return Err(de::Error::duplicate_field(field));
            }
            seen.push(field);
            read_field(&mut table, field, &mut settings)?;
        }
        Ok(settings)
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_struct("Settings", FIELDS, SettingsReader)
    }
}

macro_rules! fields {
    ($($field:ident: $format:ty,)*) => {
        const FIELDS: &[&str] = &[$(stringify!($field)),*];

        fn read_field<'de, A: MapAccess<'de>>(
            table: &mut A,
            field: &'static str,
            settings: &mut Settings,
        ) -> Result<(), A::Error> {
            $(if field == stringify!($field) {
                settings.$field = table.next_value_seed(Reader::<$format>::new(field))?;
            })*
            Ok(())
        }

        impl Serialize for Settings {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                // With no `..`, a new setting does not compile until it is in the list.
                let Settings { $($field),* } = *self;
                let count = [$(usize::from($field.is_some())),*].iter().sum();
                let mut table = out.serialize_struct("Settings", count)?;
                $(match $field {
                    Some(value) => {
                        table.serialize_field(stringify!($field), &Writer::<$format>(value))?
                    }
                    None => table.skip_field(stringify!($field))?,
                })*
                table.end()
            }
        }
    };
}

fields! {
    core_threads: Count,
    max_threads: Count,
    keep_alive: Duration,
    queue: Queue,
    order: Order,
    growth: Growth,
    rejection: RejectionPolicy,
    max_waiters: CountOrUnbounded,
    max_queue_wait: Duration,
}
