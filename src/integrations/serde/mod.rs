//! Reads and writes [`Settings`]. Needs the feature `serde`.
//!
//! It is not derived, because a derived error does not name its field in JSON, and a derived reader
//! would also take a list.

mod format;

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::format::{DURATION, Format, Spelling};
use crate::settings::Settings;

/// Reads the value of the field with this name. A null gives `None`.
struct Reader<T>(Format<T>, &'static str);

impl<'de, T> DeserializeSeed<'de> for Reader<T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Option<T>, D::Error> {
        let Reader(format, field) = self;
        let refuse = |found: &Spelling| {
            let (found, field, accepts) = match (found, field) {
                (Spelling::Table { wait }, "rejection")
                    if !matches!(**wait, Spelling::Other(_)) =>
                {
                    (&**wait, "rejection.wait", DURATION.accepts)
                }
                _ => (found, field, format.accepts),
            };
            de::Error::invalid_value(found.describe(), &&*format!("`{field}` to be {accepts}"))
        };
        let read = |found| (format.read)(&found).ok_or_else(|| refuse(&found));
        Option::deserialize(input)?.map(read).transpose()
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
                        settings.$field = table.next_value_seed(Reader(format::$format, field))?;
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
                    Some(value) => table.serialize_field(stringify!($field), &(format::$format.write)(value))?,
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
