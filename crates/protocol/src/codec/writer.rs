//! Encoding.

use serde::{Serialize, ser};

use super::Fault;

pub(super) struct Writer {
    pub(super) bytes: Vec<u8>,
}

/// bincode writes a smaller number as one byte.
const SHORT: usize = 251;

impl Writer {
    #[inline]
    fn put(&mut self, value: impl bincode::Encode) -> Result<(), Fault> {
        let written =
            bincode::encode_into_std_write(value, &mut self.bytes, bincode::config::standard());
        written.map(drop).map_err(Fault::new)
    }

    fn begin_list(&mut self, length: Option<usize>) -> Result<&mut Self, Fault> {
        self.put(length.ok_or_else(|| Fault::new("the length is not known"))?)?;
        Ok(self)
    }

    /// Leaves one byte for the length, which is enough for most structs.
    fn begin_struct(&mut self) -> Fields<'_> {
        self.bytes.push(0);
        Fields {
            start: self.bytes.len(),
            writer: self,
        }
    }
}

pub(super) struct Fields<'a> {
    writer: &'a mut Writer,
    start: usize,
}

impl Fields<'_> {
    fn put_length(self) -> Result<(), Fault> {
        let bytes = &mut self.writer.bytes;
        let length = bytes.len() - self.start;
        if length < SHORT {
            bytes[self.start - 1] = length as u8;
            return Ok(());
        }

        let mut prefix = Writer { bytes: Vec::new() };
        prefix.put(length)?;
        bytes.splice(self.start - 1..self.start, prefix.bytes);
        Ok(())
    }
}

macro_rules! as_bincode {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<(), Fault> {
            self.put(value)
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Fields<'a>;
    type SerializeStructVariant = Fields<'a>;

    as_bincode!(
        serialize_bool: bool, serialize_char: char, serialize_str: &str, serialize_bytes: &[u8],
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64,
        serialize_f32: f32, serialize_f64: f64
    );

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_none(self) -> Result<(), Fault> {
        self.serialize_bool(false)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Fault> {
        self.serialize_bool(true)?;
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Fault> {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Fault> {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, variant: u32, _: &str) -> Result<(), Fault> {
        self.put(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), Fault> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        variant: u32,
        _: &str,
        value: &T,
    ) -> Result<(), Fault> {
        self.serialize_u32(variant)?;
        value.serialize(self)
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Self, Fault> {
        self.begin_list(length)
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self, Fault> {
        self.begin_list(length)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Fault> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Fault> {
        Ok(self)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        variant: u32,
        _: &str,
        _: usize,
    ) -> Result<Self, Fault> {
        self.put(variant)?;
        Ok(self)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Fields<'a>, Fault> {
        Ok(self.begin_struct())
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        variant: u32,
        _: &str,
        _: usize,
    ) -> Result<Fields<'a>, Fault> {
        self.put(variant)?;
        Ok(self.begin_struct())
    }
}

macro_rules! one_after_another {
    ($($kind:ident: $($method:ident)+),*) => {$(
        impl ser::$kind for &mut Writer {
            type Ok = ();
            type Error = Fault;

            $(fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
                value.serialize(&mut **self)
            })+

            fn end(self) -> Result<(), Fault> {
                Ok(())
            }
        }
    )*};
}

one_after_another!(
    SerializeSeq: serialize_element,
    SerializeTuple: serialize_element,
    SerializeTupleStruct: serialize_field,
    SerializeTupleVariant: serialize_field,
    SerializeMap: serialize_key serialize_value
);

macro_rules! behind_their_length {
    ($($kind:ident),*) => {$(
        impl ser::$kind for Fields<'_> {
            type Ok = ();
            type Error = Fault;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, _: &str, value: &T) -> Result<(), Fault> {
                value.serialize(&mut *self.writer)
            }

            fn skip_field(&mut self, name: &str) -> Result<(), Fault> {
                Err(Fault::new(format!("the field {name} cannot be left out")))
            }

            fn end(self) -> Result<(), Fault> {
                self.put_length()
            }
        }
    )*};
}

behind_their_length!(SerializeStruct, SerializeStructVariant);
