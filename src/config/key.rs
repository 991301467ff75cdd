//! The name of a tenant or of a serial key.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use nohash_hasher::BuildNoHashHasher;

/// Names a [tenant](crate::TaskOptions::tenant) or a [serial key](crate::TaskOptions::serial).
///
/// It is made from any integer, from text, or from a pair of keys. Integers are equal by value, whatever their types, and
/// never equal to text. Keys often come from requests, so their hash resists collisions.
///
/// ```
/// use coremax::Key;
///
/// assert_eq!(Key::from(7_u8), Key::from(7_i64));
/// assert_ne!(Key::from(7), Key::from("7"));
/// assert_eq!(Key::from(&"acme".to_owned()).to_string(), "acme");
/// assert_eq!(Key::from(("acme", 7)).to_string(), "(acme, 7)");
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    /// Computed once, so that no hashing happens under the pool's lock.
    hash: u64,
    value: Value,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut key = f.debug_tuple("Key");
        match &self.value {
            Value::Integer(..) => key.field(&format_args!("{self}")),
            Value::Text(text) => key.field(text),
            Value::Pair(pair) => key.field(&pair[0]).field(&pair[1]),
        }
        .finish()
    }
}

#[derive(Clone, PartialEq, Eq)]
enum Value {
    /// Whether it is negative, and its magnitude. A `u128` would double the alignment and the size.
    Integer(bool, [u8; 16]),
    Text(Arc<str>),
    Pair(Arc<[Key; 2]>),
}

impl Key {
    fn new(value: Value) -> Key {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        // One write is the quickest. Only a few unequal keys can have the same bytes.
        let mut hasher = HASHER.build_hasher();
        match &value {
            Value::Integer(_, magnitude) => hasher.write(magnitude),
            Value::Text(text) => hasher.write(text.as_bytes()),
            Value::Pair(pair) => pair.hash(&mut hasher),
        }
        let hash = hasher.finish();
        Key { hash, value }
    }
}

macro_rules! from_integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(
        impl From<$unsigned> for Key {
            fn from(n: $unsigned) -> Key {
                Key::new(Value::Integer(false, (n as u128).to_ne_bytes()))
            }
        }

        impl From<$signed> for Key {
            fn from(n: $signed) -> Key {
                Key::new(Value::Integer(n < 0, (n.unsigned_abs() as u128).to_ne_bytes()))
            }
        }
    )*};
}

from_integers!(u8, i8; u16, i16; u32, i32; u64, i64; u128, i128; usize, isize;);

impl From<Arc<str>> for Key {
    fn from(text: Arc<str>) -> Key {
        Key::new(Value::Text(text))
    }
}

macro_rules! from_text {
    ($($text:ty),*) => {$(
        impl From<$text> for Key {
            fn from(text: $text) -> Key {
                Key::from(Arc::<str>::from(&text[..]))
            }
        }
    )*};
}

from_text!(&str, &String, String, Box<str>, Cow<'_, str>);

impl From<&Key> for Key {
    fn from(key: &Key) -> Key {
        key.clone()
    }
}

impl<A: Into<Key>, B: Into<Key>> From<(A, B)> for Key {
    fn from((a, b): (A, B)) -> Key {
        Key::new(Value::Pair(Arc::new([a.into(), b.into()])))
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Integer(is_negative, magnitude) => {
                let digits = u128::from_ne_bytes(*magnitude).to_string();
                f.pad_integral(!is_negative, "", &digits)
            }
            Value::Text(text) => f.pad(text),
            Value::Pair(pair) => f.pad(&format!("({}, {})", pair[0], pair[1])),
        }
    }
}

/// A map that uses the hash which each key already has.
pub(crate) type KeyMap<V> = IndexMap<Key, V, BuildNoHashHasher<u64>>;
