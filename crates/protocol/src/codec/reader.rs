//! Decoding. No input, however it was made, can ask for much more memory than its own size suggests.

use std::io;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::{Fault, FieldCounts};

/// What the elements of all lists may take in memory. One byte of input can stand for a large element.
const DECODED_BYTES: usize = 2_000 << 20;

/// The same, for an input of up to [`SMALL_INPUT`], which is all that a stranger can send.
const DECODED_SMALL: usize = 64 << 20;
const SMALL_INPUT: usize = 1 << 20;

pub(super) fn read<T: DeserializeOwned>(bytes: &[u8], plain: Option<FieldCounts>) -> io::Result<T> {
    let budget = if bytes.len() <= SMALL_INPUT {
        DECODED_SMALL
    } else {
        DECODED_BYTES
    };

    let mut reader = Reader {
        rest: bytes,
        budget,
        plain,
    };

    match T::deserialize(&mut reader) {
        Ok(value) if reader.rest.is_empty() => Ok(value),
        Ok(_) => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "bytes are left over",
        )),
        Err(fault) => Err(io::Error::new(io::ErrorKind::InvalidData, fault)),
    }
}

struct Reader<'de> {
    /// Up to the end of the struct that is being read.
    rest: &'de [u8],
    budget: usize,
    plain: Option<FieldCounts>,
}

impl<'de> Reader<'de> {
    #[inline]
    fn take<T: bincode::BorrowDecode<'de, ()>>(&mut self) -> Result<T, Fault> {
        let decoded = bincode::borrow_decode_from_slice(self.rest, bincode::config::standard());
        let (value, used) = decoded.map_err(Fault::new)?;
        self.rest = &self.rest[used..];
        Ok(value)
    }

    /// Each element takes at least a byte.
    fn list(&mut self) -> Result<List<'_, 'de>, Fault> {
        let left: usize = self.take()?;
        if left > self.rest.len() {
            return Err(Fault::new("a list is longer than its input"));
        }
        Ok(List { reader: self, left })
    }

    fn fields<V: Visitor<'de>>(
        &mut self,
        name: &str,
        variant: Option<u32>,
        known: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if let Some(counts) = self.plain {
            let left = counts(name, variant).unwrap_or(known);
            return visitor.visit_seq(Fields {
                reader: self,
                left,
                end_with_input: false,
            });
        }

        let own: &[u8] = self.take()?;
        let after = std::mem::replace(&mut self.rest, own);
        let value = visitor.visit_seq(Fields {
            reader: self,
            left: known,
            end_with_input: true,
        })?;

        // Whatever is left of `own` was added by a later release.
        self.rest = after;
        Ok(value)
    }
}

macro_rules! as_bincode {
    ($($method:ident: $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            visitor.$visit(self.take()?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Fault;

    as_bincode!(
        deserialize_bool: visit_bool, deserialize_char: visit_char,
        deserialize_str: visit_borrowed_str, deserialize_string: visit_borrowed_str,
        deserialize_bytes: visit_borrowed_bytes, deserialize_byte_buf: visit_borrowed_bytes,
        deserialize_i8: visit_i8, deserialize_i16: visit_i16, deserialize_i32: visit_i32, deserialize_i64: visit_i64,
        deserialize_u8: visit_u8, deserialize_u16: visit_u16, deserialize_u32: visit_u32, deserialize_u64: visit_u64,
        deserialize_f32: visit_f32, deserialize_f64: visit_f64
    );

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Fault> {
        Err(Fault::new("the encoding does not say what a value is"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.take()? {
            visitor.visit_some(self)
        } else {
            visitor.visit_none()
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_seq(self.list()?)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(self.list()?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        left: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_seq(Fields {
            reader: self,
            left,
            end_with_input: false,
        })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.fields(name, None, fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let number = self.take()?;
        visitor.visit_enum(Variant {
            reader: self,
            name,
            number,
        })
    }
}

/// Those of a struct or a tuple.
struct Fields<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: usize,
    /// An earlier release may have written fewer.
    end_with_input: bool,
}

impl<'de> de::SeqAccess<'de> for Fields<'_, 'de> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        // A field of no size, such as `()`, is there even at the end.
        let is_missing =
            self.end_with_input && self.reader.rest.is_empty() && size_of::<T::Value>() > 0;
        if self.left == 0 || is_missing {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

/// The elements of a sequence, or the entries of a map.
struct List<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: usize,
}

impl<'de> List<'_, 'de> {
    fn read<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Fault> {
        let budget = self.reader.budget.checked_sub(size_of::<T::Value>());
        self.reader.budget = budget.ok_or_else(|| Fault::new("it would take too much memory"))?;
        seed.deserialize(&mut *self.reader)
    }
}

impl<'de> de::SeqAccess<'de> for List<'_, 'de> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        self.read(seed).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for List<'_, 'de> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        self.read(seed)
    }
}

struct Variant<'a, 'de> {
    reader: &'a mut Reader<'de>,
    /// The enum's.
    name: &'static str,
    number: u32,
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Fault> {
        Ok((seed.deserialize(self.number.into_deserializer())?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Fault> {
        seed.deserialize(self.reader)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Fault> {
        de::Deserializer::deserialize_tuple(self.reader, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.reader
            .fields(self.name, Some(self.number), fields.len(), visitor)
    }
}
