//! Field tables read and written in their encoded form, with no allocation.

use std::fmt;

use super::DecodeError;
use super::cursor::{Cursor, put_long_string, put_short_string, put_sized};

/// How deep tables and arrays may nest, the outermost table included. It bounds every recursion over them.
pub const MAX_NESTING: usize = 64;

/// A field value that borrows its contents. Each variant's comment gives its tag on the wire.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ValueRef<'a> {
    /// `t`
    Bool(bool),
    /// `b`
    I8(i8),
    /// `B`
    U8(u8),
    /// `s`
    I16(i16),
    /// `u`
    U16(u16),
    /// `I`
    I32(i32),
    /// `i`
    U32(u32),
    /// `l`
    I64(i64),
    /// `L`, which py-amqp writes and RabbitMQ reads as `l`.
    LongLong(i64),
    /// `f`
    F32(f32),
    /// `d`
    F64(f64),
    /// `D`: `value` divided by ten to the power of `scale`.
    Decimal { scale: u8, value: u32 },
    /// `S`: usually UTF-8, but nothing enforces that.
    String(&'a [u8]),
    /// `x`
    Bytes(&'a [u8]),
    /// `T`: seconds since the Unix epoch.
    Timestamp(u64),
    /// `A`
    Array(ArrayRef<'a>),
    /// `F`
    Table(TableRef<'a>),
    /// `V`
    Void,
}

impl<'a> ValueRef<'a> {
    /// Any integer, whatever its width.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) | Self::LongLong(n) => Some(n),
            _ => None,
        }
    }

    /// Any number: integer, floating-point or decimal.
    pub fn as_f64(self) -> Option<f64> {
        match self {
            Self::F32(n) => Some(n.into()),
            Self::F64(n) => Some(n),
            Self::Decimal { scale, value } => Some(f64::from(value) / 10f64.powi(scale.into())),
            _ => self.as_i64().map(|n| n as f64),
        }
    }

    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(value) } else { None }
    }

    /// The contents of a string or byte array.
    #[inline]
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        if let Self::String(bytes) | Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// A string that is valid UTF-8.
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::String(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    #[inline]
    pub fn as_array(self) -> Option<ArrayRef<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    #[inline]
    pub fn as_table(self) -> Option<TableRef<'a>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// The type as RabbitMQ's error messages name it.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Bool(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) | Self::LongLong(_) => "long",
            Self::F32(_) => "float",
            Self::F64(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::String(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Timestamp(_) => "timestamp",
            Self::Array(_) => "array",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }

    /// Appends the tag and the value.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        #[inline(always)]
        fn fixed<const N: usize>(out: &mut Vec<u8>, tag: u8, bytes: [u8; N]) {
            out.push(tag);
            out.extend_from_slice(&bytes);
        }
        #[inline(always)]
        fn sized(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
            out.push(tag);
            put_long_string(out, bytes);
        }
        match self {
            Self::Bool(value) => fixed(out, b't', [value.into()]),
            Self::I8(n) => fixed(out, b'b', n.to_be_bytes()),
            Self::U8(n) => fixed(out, b'B', [n]),
            Self::I16(n) => fixed(out, b's', n.to_be_bytes()),
            Self::U16(n) => fixed(out, b'u', n.to_be_bytes()),
            Self::I32(n) => fixed(out, b'I', n.to_be_bytes()),
            Self::U32(n) => fixed(out, b'i', n.to_be_bytes()),
            Self::I64(n) => fixed(out, b'l', n.to_be_bytes()),
            Self::LongLong(n) => fixed(out, b'L', n.to_be_bytes()),
            Self::F32(n) => fixed(out, b'f', n.to_be_bytes()),
            Self::F64(n) => fixed(out, b'd', n.to_be_bytes()),
            Self::Decimal { scale, value } => {
                let [a, b, c, d] = value.to_be_bytes();
                fixed(out, b'D', [scale, a, b, c, d]);
            }
            Self::String(bytes) => sized(out, b'S', bytes),
            Self::Bytes(bytes) => sized(out, b'x', bytes),
            Self::Timestamp(seconds) => fixed(out, b'T', seconds.to_be_bytes()),
            Self::Array(array) => sized(out, b'A', array.0),
            Self::Table(table) => sized(out, b'F', table.0),
            Self::Void => out.push(b'V'),
        }
    }

    /// Reads one value, without looking inside a nested table or array.
    #[inline(always)]
    fn read(cursor: &mut Cursor<'a>) -> Result<Self, DecodeError> {
        let value = match cursor.u8().ok_or(DecodeError::Truncated)? {
            b't' => cursor.u8().map(|byte| Self::Bool(byte != 0)),
            b'b' => cursor.array().map(i8::from_be_bytes).map(Self::I8),
            b'B' => cursor.u8().map(Self::U8),
            b's' => cursor.array().map(i16::from_be_bytes).map(Self::I16),
            b'u' => cursor.u16().map(Self::U16),
            b'I' => cursor.array().map(i32::from_be_bytes).map(Self::I32),
            b'i' => cursor.u32().map(Self::U32),
            b'l' => cursor.array().map(i64::from_be_bytes).map(Self::I64),
            b'L' => cursor.array().map(i64::from_be_bytes).map(Self::LongLong),
            b'f' => cursor.array().map(f32::from_be_bytes).map(Self::F32),
            b'd' => cursor.array().map(f64::from_be_bytes).map(Self::F64),
            b'D' => cursor.u8().zip(cursor.u32()).map(|(scale, value)| Self::Decimal { scale, value }),
            b'S' => cursor.long_string().map(Self::String),
            b'x' => cursor.long_string().map(Self::Bytes),
            b'T' => cursor.u64().map(Self::Timestamp),
            b'A' => cursor.long_string().map(ArrayRef).map(Self::Array),
            b'F' => cursor.long_string().map(TableRef).map(Self::Table),
            b'V' => Some(Self::Void),
            tag => return Err(DecodeError::UnknownFieldType(tag)),
        };
        value.ok_or(DecodeError::Truncated)
    }
}

/// Checks the entries of a table (`keyed`) or the items of an array.
fn validate(bytes: &[u8], keyed: bool, depth: usize) -> Result<(), DecodeError> {
    if depth > MAX_NESTING {
        return Err(DecodeError::TooDeep);
    }
    let mut cursor = Cursor(bytes);
    while !cursor.0.is_empty() {
        if keyed {
            cursor.short_string().ok_or(DecodeError::Truncated)?;
        }
        match ValueRef::read(&mut cursor)? {
            ValueRef::Table(table) => validate(table.0, true, depth + 1)?,
            ValueRef::Array(array) => validate(array.0, false, depth + 1)?,
            _ => {}
        }
    }
    Ok(())
}

/// A table's encoded entries, without the length that precedes them on the wire.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct TableRef<'a>(&'a [u8]);

impl<'a> TableRef<'a> {
    pub const EMPTY: Self = Self(&[]);

    /// Checks every entry, at every depth.
    #[inline]
    pub fn parse(entries: &'a [u8]) -> Result<Self, DecodeError> {
        validate(entries, true, 1).map(|()| Self(entries))
    }

    /// For bytes that were checked before or that we wrote. Iteration ends at anything malformed.
    #[inline]
    pub const fn trusted(entries: &'a [u8]) -> Self {
        Self(entries)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], ValueRef<'a>)> + Clone {
        let mut cursor = Cursor(self.0);
        std::iter::from_fn(move || Some((cursor.short_string()?, ValueRef::read(&mut cursor).ok()?)))
    }

    /// The first entry with this key.
    #[inline]
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<ValueRef<'a>> {
        self.iter().find(|(name, _)| *name == key.as_ref()).map(|(_, value)| value)
    }
}

impl fmt::Debug for TableRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, value)| (String::from_utf8_lossy(key), value))).finish()
    }
}

/// An array's encoded items.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ArrayRef<'a>(&'a [u8]);

impl<'a> ArrayRef<'a> {
    /// For bytes that [`ArrayRef::as_bytes`] gave.
    pub fn trusted(items: &'a [u8]) -> Self {
        Self(items)
    }

    /// The encoded items.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = ValueRef<'a>> + Clone {
        let mut cursor = Cursor(self.0);
        std::iter::from_fn(move || ValueRef::read(&mut cursor).ok())
    }
}

impl fmt::Debug for ArrayRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Appends a table's entries straight to a buffer.
pub struct TableWriter<'o>(pub(super) &'o mut Vec<u8>);

impl TableWriter<'_> {
    #[inline(always)]
    fn key(&mut self, key: impl AsRef<[u8]>) -> ArrayWriter<'_> {
        put_short_string(self.0, key.as_ref());
        ArrayWriter(self.0)
    }

    #[inline(always)]
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: ValueRef<'_>) {
        self.key(key).push(value);
    }

    #[inline]
    pub fn put_array(&mut self, key: impl AsRef<[u8]>, fill: impl FnOnce(&mut ArrayWriter<'_>)) {
        self.key(key).push_array(fill);
    }
}

/// Appends an array's items straight to a buffer.
pub struct ArrayWriter<'o>(pub(super) &'o mut Vec<u8>);

impl ArrayWriter<'_> {
    #[inline(always)]
    pub fn push(&mut self, value: ValueRef<'_>) {
        value.write(self.0);
    }

    #[inline]
    pub fn push_table(&mut self, fill: impl FnOnce(&mut TableWriter<'_>)) {
        self.0.push(b'F');
        put_sized(self.0, |out| fill(&mut TableWriter(out)));
    }

    #[inline]
    pub fn push_array(&mut self, fill: impl FnOnce(&mut ArrayWriter<'_>)) {
        self.0.push(b'A');
        put_sized(self.0, |out| fill(&mut ArrayWriter(out)));
    }
}
