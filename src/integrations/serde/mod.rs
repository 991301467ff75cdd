//! Reads and writes [`Settings`]. Needs the feature `serde`.
//!
//! It is not derived, because a derived error does not name its field in JSON, and a derived reader
//! would also take a list.

mod dump;
mod format;

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::format::*;
use crate::config::Settings;

/// Being untagged, this reads a value before it asks whether that is null. A plain `Option` would
/// ask first, and a map of strings has no answer.
#[derive(Deserialize)]
#[serde(untagged)]
enum Nullable {
    Value(Option<Spelling>),
}

/// Reads the value of the field with this name. A null gives `None`.
struct Reader<T>(Format<T>, &'static str);

impl<'de, T> DeserializeSeed<'de> for Reader<T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Option<T>, D::Error> {
        let Reader(format, field) = self;
        let Nullable::Value(found) = Nullable::deserialize(input)?;
        let refuse = |found: &Spelling| {
            let (found, field, accepts) = match found {
                // The table itself is right, so the mistake is in its entry.
                Spelling::Table { wait: Some(wait) } if field == "rejection" => {
                    (&**wait, "rejection.wait", DURATION.accepts)
                }
                _ => (found, field, format.accepts),
            };
            let shown = match found {
                Spelling::Text(text) => format!("{text:?}"),
                _ => found.to_string(),
            };
            let message = format!("invalid value: {shown}, expected `{field}` to be {accepts}");
            de::Error::custom(message)
        };
        let read = |found| (format.read)(&found).ok_or_else(|| refuse(&found));
        found.map(read).transpose()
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

        /// A name is checked while it is read, so that the error points at its line.
        #[derive(Clone, Copy, Deserialize)]
        #[serde(field_identifier)]
        #[allow(non_camel_case_types, reason = "these are the names in the file")]
        enum Field { $($field),* }

        impl<'de> Visitor<'de> for SettingsReader {
            type Value = Settings;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a table with any of {}", FIELDS.join(", "))
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Settings, A::Error> {
                let mut read = Settings::default();
                let mut seen = HashSet::new();
                while let Some(field) = map.next_key::<Field>()? {
                    let name = FIELDS[field as usize];
                    match field {
                        _ if !seen.insert(name) => return Err(de::Error::duplicate_field(name)),
                        $(Field::$field => read.$field = map.next_value_seed(Reader($format, name))?,)*
                    }
                }
                Ok(read)
            }
        }

        impl Serialize for Settings {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                // With no `..`, a new setting does not compile until it is in the list.
                let Settings { $($field,)* has_rejection_hook: _ } = *self;
                let count = [$(usize::from($field.is_some())),*].iter().sum();
                let mut table = out.serialize_struct("Settings", count)?;
                $(match $field.map($format.write) {
                    Some(value) => table.serialize_field(stringify!($field), &value)?,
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
