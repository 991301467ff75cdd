//! Reads and writes [`Settings`]. Needs the feature `serde`.
//!
//! It is not derived, because a derived error does not name its field in JSON, and several fields
//! take either a number or a word.

use std::fmt;
use std::time::Duration;

use serde::de::{self, DeserializeSeed, MapAccess, Unexpected, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::{Growth, Order, Queue, RejectionPolicy, ThreadPriority};
use crate::settings::Settings;

/// How one kind of setting is spelt.
struct Format<T: 'static> {
    /// Completes the sentence "expected `field` to be".
    accepts: &'static str,
    words: &'static [(&'static str, T)],
}

/// A value that has no word.
enum Quantity {
    Switch(bool),
    Count(usize),
    Time(Duration),
    /// A table such as `{ wait = "5s" }`.
    Wait(Duration),
}

/// The type of a setting. By default, all of its values have words.
trait Value: Copy + PartialEq {
    fn from_quantity(_: Quantity) -> Option<Self> {
        None
    }

    fn to_quantity(self) -> Option<Quantity> {
        None
    }
}

impl Value for Order {}
impl Value for Growth {}
impl Value for ThreadPriority {}

/// Says that the values of `$type` which match `$value` are spelt as the quantity `$kind`.
macro_rules! quantity {
    ($type:ty, $kind:ident($inner:ident) => $($value:tt)+) => {
        #[allow(unreachable_patterns, reason = "some types are all quantity")]
        impl Value for $type {
            fn from_quantity(quantity: Quantity) -> Option<Self> {
                match quantity {
                    Quantity::$kind($inner) => Some($($value)+),
                    _ => None,
                }
            }

            fn to_quantity(self) -> Option<Quantity> {
                match self {
                    $($value)+ => Some(Quantity::$kind($inner)),
                    _ => None,
                }
            }
        }
    };
}

quantity!(bool, Switch(is_on) => is_on);
quantity!(usize, Count(count) => count);
quantity!(Duration, Time(time) => time);
quantity!(Queue, Count(slots) => Queue::Bounded(slots));
quantity!(RejectionPolicy, Wait(limit) => RejectionPolicy::Wait(limit));

const SWITCH: Format<bool> = Format {
    accepts: "true or false",
    words: &[],
};

const PRIORITY: Format<ThreadPriority> = Format {
    accepts: r#""normal" or "low""#,
    words: &[
        ("normal", ThreadPriority::Normal),
        ("low", ThreadPriority::Low),
    ],
};

const COUNT: Format<usize> = Format {
    accepts: "a whole number, such as 8",
    words: &[],
};

const COUNT_OR_UNBOUNDED: Format<usize> = Format {
    accepts: r#"a whole number, such as 1000, or "unbounded""#,
    words: &[("unbounded", usize::MAX)],
};

const DURATION: Format<Duration> = Format {
    accepts: r#"a duration with its unit, such as "250ms", "30s" or "5m", or "never""#,
    words: &[("never", Duration::MAX)],
};

const QUEUE: Format<Queue> = Format {
    accepts: r#"a whole number, such as 64, or "unbounded" or "rendezvous""#,
    words: &[
        ("unbounded", Queue::Unbounded),
        ("rendezvous", Queue::Rendezvous),
    ],
};

const ORDER: Format<Order> = Format {
    accepts: r#""fifo", "priority" or "adaptive""#,
    words: &[
        ("fifo", Order::Fifo),
        ("priority", Order::Priority),
        ("adaptive", Order::Adaptive),
    ],
};

const GROWTH: Format<Growth> = Format {
    accepts: r#""queue_first", "threads_first" or "auto""#,
    words: &[
        ("queue_first", Growth::QueueFirst),
        ("threads_first", Growth::ThreadsFirst),
        ("auto", Growth::Auto),
    ],
};

const REJECTION: Format<RejectionPolicy> = Format {
    accepts: concat!(
        r#""abort", "caller_runs", "discard", "discard_oldest", "new_thread", "#,
        r#"or a table with only `wait`, such as { wait = "5s" }"#
    ),
    words: &[
        ("abort", RejectionPolicy::Abort),
        ("caller_runs", RejectionPolicy::CallerRuns),
        ("discard", RejectionPolicy::Discard),
        ("discard_oldest", RejectionPolicy::DiscardOldest),
        ("new_thread", RejectionPolicy::NewThread),
    ],
};

struct Writer<T: 'static>(Format<T>, T);

impl<T: Value> Serialize for Writer<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Writer(format, value) = self;
        if let Some((word, _)) = format.words.iter().find(|(_, known)| known == value) {
            return out.serialize_str(word);
        }
        match value
            .to_quantity()
            .expect("every value has a word or a quantity")
        {
            Quantity::Switch(is_on) => out.serialize_bool(is_on),
            Quantity::Count(count) => match i64::try_from(count) {
                Ok(count) => out.serialize_i64(count),
                // TOML's integers end at `i64::MAX`, so a larger one is written as text.
                Err(_) => out.collect_str(&count),
            },
            Quantity::Time(time) => out.collect_str(&humantime::format_duration(time)),
            Quantity::Wait(limit) => out.collect_map([("wait", Writer(DURATION, limit))]),
        }
    }
}

/// Reads the value of the field with this name. A null gives `None`.
struct Reader<T: 'static>(Format<T>, &'static str);

impl<T: Value> Reader<T> {
    fn convert<E: de::Error>(
        &self,
        read: Option<Quantity>,
        found: Unexpected,
    ) -> Result<Option<T>, E> {
        let value = read.and_then(T::from_quantity);
        value.map(Some).ok_or_else(|| E::invalid_value(found, self))
    }
}

impl<'de, T: Value> DeserializeSeed<'de> for Reader<T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Option<T>, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de, T: Value> Visitor<'de> for Reader<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` to be {}", self.1, self.0.accepts)
    }

    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Option<T>, E> {
        self.convert(Some(Quantity::Switch(is_on)), Unexpected::Bool(is_on))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Option<T>, E> {
        let count = number.try_into().ok().map(Quantity::Count);
        self.convert(count, Unexpected::Unsigned(number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Option<T>, E> {
        let count = number.try_into().ok().map(Quantity::Count);
        self.convert(count, Unexpected::Signed(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Option<T>, E> {
        if let Some((_, value)) = self.0.words.iter().find(|(word, _)| *word == text) {
            return Ok(Some(*value));
        }
        // Environment variables are all text, so a number or a switch may be too.
        let count = text.parse().ok().map(Quantity::Count);
        let switch = text.parse().ok().map(Quantity::Switch);
        let mut readings = [count, switch, parse_duration(text).map(Quantity::Time)].into_iter();
        let value = readings.find_map(|read| T::from_quantity(read?));
        value
            .map(Some)
            .ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Option<T>, A::Error> {
        let takes_table = T::from_quantity(Quantity::Wait(Duration::ZERO)).is_some();
        if !takes_table || table.next_key::<String>()?.as_deref() != Some("wait") {
            return self.convert(None, Unexpected::Map);
        }
        let limit = table.next_value_seed(Reader(DURATION, "rejection.wait"))?;
        let has_no_more = table.next_key::<String>()?.is_none();
        self.convert(
            limit.filter(|_| has_no_more).map(Quantity::Wait),
            Unexpected::Map,
        )
    }

    fn visit_unit<E: de::Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_none<E: de::Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Option<T>, D::Error> {
        self.deserialize(input)
    }
}

/// Adds up terms such as `1m` and `30s` one at a time, because humantime panics if some sums overflow.
/// It refuses `M`, which humantime reads as months and people mean as minutes.
fn parse_duration(mut text: &str) -> Option<Duration> {
    let mut total = None;
    while !text.trim().is_empty() {
        let unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
        let rest = unit.trim_start_matches(char::is_alphabetic);
        let term = text
            .strip_suffix(rest)
            .filter(|_| unit.strip_suffix(rest) != Some("M"))?;
        let time = humantime::parse_duration(term).ok()?;
        (total, text) = (Some(time.checked_add(total.unwrap_or_default())?), rest);
    }
    total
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

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_struct("Settings", FIELDS, SettingsReader)
    }
}

macro_rules! fields {
    ($($field:ident: $format:ident,)*) => {
        const FIELDS: &[&str] = &[$(stringify!($field)),*];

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
                    $(if field == stringify!($field) {
                        settings.$field = table.next_value_seed(Reader($format, field))?;
                    })*
                }
                Ok(settings)
            }
        }

        impl Serialize for Settings {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                // With no `..`, a new setting does not compile until it is in the list.
                let Settings { $($field,)* has_rejection_hook: _ } = *self;
                let count = [$(usize::from($field.is_some())),*].iter().sum();
                let mut table = out.serialize_struct("Settings", count)?;
                $(match $field {
                    Some(value) => table.serialize_field(stringify!($field), &Writer($format, value))?,
                    None => table.skip_field(stringify!($field))?,
                })*
                table.end()
            }
        }
    };
}

fields! {
    core_threads: COUNT,
    max_threads: COUNT,
    keep_alive: DURATION,
    queue: QUEUE,
    order: ORDER,
    growth: GROWTH,
    rejection: REJECTION,
    max_waiters: COUNT_OR_UNBOUNDED,
    max_queue_wait: DURATION,
    thread_priority: PRIORITY,
    spin: SWITCH,
}
