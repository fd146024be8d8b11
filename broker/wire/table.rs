//! Owned field tables, for arguments and definitions. Message headers stay encoded: see [`TableRef`].

use std::fmt;
use std::hash::{Hash, Hasher};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::cursor::put_short_string;
use super::{ArrayRef, ArrayWriter, DecodeError, TableRef, ValueRef};

/// An owned [`ValueRef`], which documents the variants.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    LongLong(i64),
    F32(f32),
    F64(f64),
    Decimal { scale: u8, value: u32 },
    String(Vec<u8>),
    Bytes(Vec<u8>),
    Timestamp(u64),
    Array(Vec<Value>),
    Table(Table),
    Void,
}

impl Value {
    /// The borrowed form, except that an array or table comes back empty: its contents are not encoded.
    fn shallow(&self) -> ValueRef<'_> {
        match *self {
            Self::Bool(value) => ValueRef::Bool(value),
            Self::I8(n) => ValueRef::I8(n),
            Self::U8(n) => ValueRef::U8(n),
            Self::I16(n) => ValueRef::I16(n),
            Self::U16(n) => ValueRef::U16(n),
            Self::I32(n) => ValueRef::I32(n),
            Self::U32(n) => ValueRef::U32(n),
            Self::I64(n) => ValueRef::I64(n),
            Self::LongLong(n) => ValueRef::LongLong(n),
            Self::F32(n) => ValueRef::F32(n),
            Self::F64(n) => ValueRef::F64(n),
            Self::Decimal { scale, value } => ValueRef::Decimal { scale, value },
            Self::String(ref bytes) => ValueRef::String(bytes),
            Self::Bytes(ref bytes) => ValueRef::Bytes(bytes),
            Self::Timestamp(seconds) => ValueRef::Timestamp(seconds),
            Self::Array(_) => ValueRef::Array(ArrayRef::default()),
            Self::Table(_) => ValueRef::Table(TableRef::EMPTY),
            Self::Void => ValueRef::Void,
        }
    }

    /// Any integer, whatever its width.
    pub fn as_i64(&self) -> Option<i64> {
        self.shallow().as_i64()
    }

    /// Any number: integer, floating-point or decimal.
    pub fn as_f64(&self) -> Option<f64> {
        self.shallow().as_f64()
    }

    pub fn as_bool(&self) -> Option<bool> {
        self.shallow().as_bool()
    }

    /// The contents of a string or byte array.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.shallow().as_bytes()
    }

    /// A string that is valid UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        self.shallow().as_str()
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_table(&self) -> Option<&Table> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// The type as RabbitMQ's error messages name it, such as `longstr` or `signedint`.
    pub fn type_name(&self) -> &'static str {
        self.shallow().type_name()
    }

    /// Equality as a redeclaration sees it: the width of a number does not matter.
    pub fn equivalent(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::F32(_) | Self::F64(_), Self::F32(_) | Self::F64(_)) => self.as_f64() == other.as_f64(),
            _ => self == other || self.as_i64().is_some_and(|n| other.as_i64() == Some(n)),
        }
    }

    /// Appends the tag and the value.
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut writer = ArrayWriter(out);
        match self {
            Self::Array(items) => writer.push_array(|array| items.iter().for_each(|item| item.write(array.0))),
            Self::Table(table) => writer.push_table(|entries| table.write(entries.0)),
            scalar => writer.push(scalar.shallow()),
        }
    }
}

/// Strings as their text, everything else as JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_bytes() {
            Some(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            None => self.to_json().fmt(f),
        }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Bool(value) => Self::Bool(value),
            ValueRef::I8(n) => Self::I8(n),
            ValueRef::U8(n) => Self::U8(n),
            ValueRef::I16(n) => Self::I16(n),
            ValueRef::U16(n) => Self::U16(n),
            ValueRef::I32(n) => Self::I32(n),
            ValueRef::U32(n) => Self::U32(n),
            ValueRef::I64(n) => Self::I64(n),
            ValueRef::LongLong(n) => Self::LongLong(n),
            ValueRef::F32(n) => Self::F32(n),
            ValueRef::F64(n) => Self::F64(n),
            ValueRef::Decimal { scale, value } => Self::Decimal { scale, value },
            ValueRef::String(bytes) => Self::String(bytes.to_vec()),
            ValueRef::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
            ValueRef::Timestamp(seconds) => Self::Timestamp(seconds),
            ValueRef::Array(array) => Self::Array(array.iter().map(Self::from).collect()),
            ValueRef::Table(table) => Self::Table(table.into()),
            ValueRef::Void => Self::Void,
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i32 => I32, i64 => I64, f64 => F64, &str => String, String => String);
value_from!(Vec<Value> => Array, Table => Table);

/// A field table in wire order. Keys are bytes, at most 255 of them. Tables are equal if their encodings are.
#[derive(Clone, Default)]
pub struct Table(Vec<(Box<[u8]>, Value)>);

impl Table {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Decodes what [`Table::to_bytes`] gives.
    pub fn parse(entries: &[u8]) -> Result<Self, DecodeError> {
        TableRef::parse(entries).map(Self::from)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &Value)> + Clone {
        self.0.iter().map(|(key, value)| (&**key, value))
    }

    fn position(&self, key: &[u8]) -> Option<usize> {
        self.iter().position(|(name, _)| name == key)
    }

    /// The first entry with this key.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&Value> {
        self.position(key.as_ref()).map(|at| &self.0[at].1)
    }

    /// Replaces the entry with this key where it stands, or appends one.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: impl Into<Value>) {
        match self.position(key.as_ref()) {
            Some(at) => self.0[at].1 = value.into(),
            None => self.0.push((key.as_ref().into(), value.into())),
        }
    }

    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.position(key.as_ref()).map(|at| self.0.remove(at).1)
    }

    /// The canonical form, by which RabbitMQ identifies a binding: entries ordered by key.
    #[must_use]
    pub fn sorted(mut self) -> Self {
        self.0.sort_by(|(a, _), (b, _)| a.cmp(b));
        self
    }

    /// Appends the entries, without the length that precedes them on the wire.
    pub fn write(&self, out: &mut Vec<u8>) {
        for (key, value) in self.iter() {
            put_short_string(out, key);
            value.write(out);
        }
    }

    /// The encoded entries, for [`TableRef::trusted`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        bytes
    }
}

impl From<TableRef<'_>> for Table {
    fn from(table: TableRef<'_>) -> Self {
        table.iter().collect()
    }
}

impl<K: AsRef<[u8]>, V: Into<Value>> FromIterator<(K, V)> for Table {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.as_ref().into(), value.into())).collect())
    }
}

// By encoding, so that a table holding NaN equals itself and can be found again in a map.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.to_bytes() == other.to_bytes()
    }
}

impl Eq for Table {}

impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_bytes().hash(state);
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TableRef::trusted(&self.to_bytes()).fmt(f)
    }
}

/// As base64 of the encoding, which loses nothing. [`Table::to_json`] is the readable form.
impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(self.to_bytes()))
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Self::parse(&bytes).map_err(de::Error::custom)
    }
}
