//! Canonical JSON, in which equal values have equal text. serde_json would not do, since it leaves keys in the order
//! that they come in, and writes NaN as null.

use std::cmp::Ordering;

use compact_str::CompactString;
use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::Error;

/// serde_json reads no deeper.
const MAX_DEPTH: usize = 127;

type Done = Result<(), Error>;

#[inline]
pub(super) fn to_string(value: &impl Serialize) -> Result<String, Error> {
    let mut out = Vec::with_capacity(64);
    value.serialize(Writer { out: &mut out, depth: 0 })?;
    String::from_utf8(out).map_err(Error::custom)
}

#[inline]
pub(super) fn write_string(text: &str, out: &mut Vec<u8>) {
    if text.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
        return;
    }
    // Writing text to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}

/// The order in which JavaScript lists sorted keys: array indexes by value, then the rest by UTF-16 unit.
#[inline]
fn key_order(a: &str, b: &str) -> Ordering {
    if let ([x @ b'A'..=b'z', ..], [y @ b'A'..=b'z', ..]) = (a.as_bytes(), b.as_bytes())
        && x != y
    {
        return x.cmp(y);
    }
    let index = |key: &str| match key.as_bytes() {
        [b'1'..=b'9', ..] | b"0" => key.parse().unwrap_or(u32::MAX),
        _ => u32::MAX,
    };
    index(a).cmp(&index(b)).then_with(|| a.encode_utf16().cmp(b.encode_utf16()))
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
}

/// An array or object that is being written.
struct Nest<'a> {
    writer: Writer<'a>,
    start: usize,
    /// Each key, and where its member ends.
    members: smallvec::SmallVec<[(CompactString, usize); 4]>,
    closer: &'static str,
}

impl<'a> Writer<'a> {
    #[inline]
    fn raw(self, text: &str) -> Done {
        self.out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    #[inline]
    fn open(self, opener: u8, closer: &'static str) -> Result<Nest<'a>, Error> {
        if self.depth >= MAX_DEPTH {
            return Err(Error::custom(format_args!("it nests more than {MAX_DEPTH} deep")));
        }
        self.out.push(opener);
        Ok(Nest {
            start: self.out.len(),
            members: Default::default(),
            closer,
            writer: Self { depth: self.depth + 1, ..self },
        })
    }

    /// Opens the object that serde wraps a variant's content in.
    fn variant(self, name: &str) -> Result<Self, Error> {
        let writer = self.open(b'{', "")?.writer;
        write_string(name, writer.out);
        writer.out.push(b':');
        Ok(writer)
    }
}

impl Nest<'_> {
    /// Every item gets a comma, so that members can be moved. The last is taken back.
    #[inline]
    fn item(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        value.serialize(Writer { out: self.writer.out, depth: self.writer.depth })?;
        self.writer.out.push(b',');
        if let Some((_, end)) = self.members.last_mut() {
            *end = self.writer.out.len();
        }
        Ok(())
    }

    #[inline]
    fn key(&mut self, key: &str) -> &mut Self {
        write_string(key, self.writer.out);
        self.writer.out.push(b':');
        self.members.push((key.into(), 0));
        self
    }

    #[inline]
    fn close(mut self) -> Done {
        if !self.members.is_sorted_by(|a, b| key_order(&a.0, &b.0).is_lt()) {
            self.sort()?;
        }
        if self.writer.out.len() > self.start {
            self.writer.out.pop();
        }
        self.writer.raw(self.closer)
    }

    fn sort(&mut self) -> Done {
        let (written, mut from) = (self.writer.out.split_off(self.start), 0);
        let mut piece = |end: usize| &written[std::mem::replace(&mut from, end - self.start)..end - self.start];
        let mut members: Vec<_> = self.members.iter().map(|(key, end)| (key, piece(*end))).collect();
        members.sort_unstable_by(|a, b| key_order(a.0, b.0));
        for (_, piece) in &members {
            self.writer.out.extend_from_slice(piece);
        }
        let repeated = members.windows(2).find(|pair| pair[0].0 == pair[1].0);
        repeated.map_or(Ok(()), |pair| Err(Error::custom(format_args!("the key {:?} is repeated", pair[0].0))))
    }
}

macro_rules! integers {
    ($($method:ident $integer:ty),*) => {$(
        #[inline]
        fn $method(self, integer: $integer) -> Done {
            self.raw(itoa::Buffer::new().format(integer))
        }
    )*};
}

impl<'a> Serializer for Writer<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Nest<'a>;
    type SerializeTuple = Nest<'a>;
    type SerializeTupleStruct = Nest<'a>;
    type SerializeTupleVariant = Nest<'a>;
    type SerializeMap = Nest<'a>;
    type SerializeStruct = Nest<'a>;
    type SerializeStructVariant = Nest<'a>;

    integers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128);
    integers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128);

    fn serialize_bool(self, flag: bool) -> Done {
        self.raw(if flag { "true" } else { "false" })
    }
    fn serialize_f32(self, float: f32) -> Done {
        if float.is_finite() {
            self.raw(ryu_js::Buffer::new().format_finite(float))
        } else {
            self.serialize_f64(float.into())
        }
    }
    fn serialize_f64(self, double: f64) -> Done {
        if double.is_finite() {
            self.raw(ryu_js::Buffer::new().format_finite(double))
        } else {
            Err(Error::custom(format_args!("{double} is not finite")))
        }
    }
    fn serialize_char(self, c: char) -> Done {
        self.serialize_str(c.encode_utf8(&mut [0; 4]))
    }
    #[inline]
    fn serialize_str(self, text: &str) -> Done {
        write_string(text, self.out);
        Ok(())
    }
    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.collect_seq(bytes)
    }
    fn serialize_none(self) -> Done {
        self.raw("null")
    }
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }
    fn serialize_unit(self) -> Done {
        self.raw("null")
    }
    fn serialize_unit_struct(self, _: &str) -> Done {
        self.raw("null")
    }
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Done {
        self.serialize_str(variant)
    }
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        value.serialize(self)
    }
    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Done {
        self.collect_map([(variant, value)])
    }
    fn serialize_seq(self, _: Option<usize>) -> Result<Nest<'a>, Error> {
        self.open(b'[', "]")
    }
    fn serialize_tuple(self, _: usize) -> Result<Nest<'a>, Error> {
        self.open(b'[', "]")
    }
    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Nest<'a>, Error> {
        self.open(b'[', "]")
    }
    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Nest<'a>, Error> {
        self.variant(variant)?.open(b'[', "]}")
    }
    fn serialize_map(self, _: Option<usize>) -> Result<Nest<'a>, Error> {
        self.open(b'{', "}")
    }
    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Nest<'a>, Error> {
        self.open(b'{', "}")
    }
    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Nest<'a>, Error> {
        self.variant(variant)?.open(b'{', "}}")
    }
}

macro_rules! nests {
    ($($nest:ident $method:ident $($key:ident)?),*) => {$(
        impl ser::$nest for Nest<'_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Done {
                self$(.key($key))?.item(value)
            }
            #[inline]
            fn end(self) -> Done {
                self.close()
            }
        }
    )*};
}

nests!(SerializeSeq serialize_element, SerializeTuple serialize_element, SerializeTupleStruct serialize_field);
nests!(SerializeTupleVariant serialize_field, SerializeStruct serialize_field key, SerializeStructVariant serialize_field key);

impl ser::SerializeMap for Nest<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        match serde_json::to_value(key)? {
            serde_json::Value::String(key) => self.key(&key),
            key if key.is_number() || key.is_boolean() => self.key(&key.to_string()),
            _ => return Err(Error::custom("a key must be text or a number")),
        };
        Ok(())
    }
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.item(value)
    }
    fn end(self) -> Done {
        self.close()
    }
}
