//! Content headers and the properties in them.

use super::cursor::{Cursor, put_long_string, put_short_string, put_sized};
use super::{DecodeError, TableRef, TableWriter, ValueRef};

/// The only class that carries content.
pub const BASIC_CLASS: u16 = 60;

/// The payload of a content header frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class_id: u16,
    pub body_size: u64,
    /// Flags and values as they arrived, not yet checked: see [`Properties::parse`].
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let Some((&[c0, c1, _, _, size @ ..], properties)) = payload.split_first_chunk::<12>() else {
            return Err(DecodeError::Truncated);
        };
        Ok(Self { class_id: u16::from_be_bytes([c0, c1]), body_size: u64::from_be_bytes(size), properties })
    }
}

trait Property<'a>: Sized {
    fn read(cursor: &mut Cursor<'a>) -> Option<Self>;
    fn write(self, out: &mut Vec<u8>);
}

macro_rules! property_types {
    ($($type:ty: $read:expr, $write:expr;)*) => {$(
        impl<'a> Property<'a> for $type {
            #[inline(always)]
            fn read(cursor: &mut Cursor<'a>) -> Option<Self> {
                $read(cursor)
            }

            #[inline(always)]
            fn write(self, out: &mut Vec<u8>) {
                $write(out, self)
            }
        }
    )*};
}

property_types! {
    u8: Cursor::u8, Vec::push;
    u64: Cursor::u64, |out: &mut Vec<u8>, n: u64| out.extend_from_slice(&n.to_be_bytes());
    &'a [u8]: Cursor::short_string, put_short_string;
    TableRef<'a>:
        |cursor: &mut Cursor<'a>| cursor.long_string().map(TableRef::trusted),
        |out, table: TableRef<'_>| put_long_string(out, table.as_bytes());
}

const HEADERS_BIT: u16 = 13;
/// The two lowest flags name no property of the basic class.
const UNKNOWN_FLAGS: u16 = 0b11;

macro_rules! properties {
    ($($bit:literal $field:ident: $type:ty,)*) => {
        /// A message's properties. Strings are bytes, because RabbitMQ passes them on unchecked.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $field: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            pub const EMPTY: Self = Self { $($field: None,)* };

            #[inline(always)]
            fn read(flags: u16, cursor: &mut Cursor<'a>) -> Option<Self> {
                if flags == 0 {
                    return Some(Self::EMPTY);
                }
                Some(Self { $($field: if flags & 1 << $bit == 0 { None } else { Some(Property::read(cursor)?) },)* })
            }

            #[inline(always)]
            fn flags(&self) -> u16 {
                0 $(| u16::from(self.$field.is_some()) << $bit)*
            }

            /// Appends the values whose flags are in `mask`.
            #[inline(always)]
            fn write_values(&self, mask: u16, out: &mut Vec<u8>) {
                $(if let Some(value) = self.$field && mask & 1 << $bit != 0 {
                    Property::write(value, out);
                })*
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8],
    14 content_encoding: &'a [u8],
    13 headers: TableRef<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: &'a [u8],
    9 reply_to: &'a [u8],
    8 expiration: &'a [u8],
    7 message_id: &'a [u8],
    6 timestamp: u64,
    5 kind: &'a [u8],
    4 user_id: &'a [u8],
    3 app_id: &'a [u8],
    2 cluster_id: &'a [u8],
}

impl<'a> Properties<'a> {
    /// Decodes a peer's flags and values, checking all of them and every header.
    #[inline(always)]
    pub fn parse(encoded: &'a [u8]) -> Result<Self, DecodeError> {
        let mut cursor = Cursor(encoded);
        let flags = cursor.u16().ok_or(DecodeError::Truncated)?;
        if flags & UNKNOWN_FLAGS != 0 {
            return Err(DecodeError::UnknownProperties(flags));
        }
        let properties = Self::read(flags, &mut cursor).ok_or(DecodeError::Truncated)?;
        if let Some(headers) = properties.headers {
            TableRef::parse(headers.as_bytes())?;
        }
        if cursor.0.is_empty() { Ok(properties) } else { Err(DecodeError::TrailingBytes) }
    }

    /// Decodes bytes that were checked before, stepping over the headers. Malformed ones give no properties.
    #[inline(always)]
    pub fn trusted(encoded: &'a [u8]) -> Self {
        let mut cursor = Cursor(encoded);
        cursor.u16().and_then(|flags| Self::read(flags, &mut cursor)).unwrap_or(Self::EMPTY)
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(2)
    }

    #[inline]
    pub fn header(&self, name: impl AsRef<[u8]>) -> Option<ValueRef<'a>> {
        self.headers?.get(name)
    }

    /// Appends the flags and values.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.flags().to_be_bytes());
        self.write_values(u16::MAX, out);
    }

    /// Appends these properties with the headers that `fill` writes in place of their own.
    #[inline]
    pub fn write_with_headers(&self, out: &mut Vec<u8>, fill: impl FnOnce(&mut TableWriter<'_>)) {
        out.extend_from_slice(&(self.flags() | 1 << HEADERS_BIT).to_be_bytes());
        self.write_values(u16::MAX << (HEADERS_BIT + 1), out);
        put_sized(out, |out| fill(&mut TableWriter(out)));
        self.write_values((1 << HEADERS_BIT) - 1, out);
    }

    /// Appends these properties with each named header set to its value, or removed where that is `None`.
    pub fn write_edited(&self, edits: &[(&str, Option<ValueRef<'_>>)], out: &mut Vec<u8>) {
        self.write_with_headers(out, |headers| {
            for (name, value) in self.headers.unwrap_or_default().iter() {
                if edits.iter().all(|(edited, _)| edited.as_bytes() != name) {
                    headers.put(name, value);
                }
            }
            for (name, value) in edits {
                if let Some(value) = value {
                    headers.put(name, *value);
                }
            }
        });
    }
}
