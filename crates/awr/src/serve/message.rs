//! msgpack, with NumPy arrays as openpi packs them: a map whose keys are byte strings.

use std::{collections::HashMap, fmt, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use awr_core::Array2;
use awr_data::Image;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
    ser::SerializeMap,
};

const DEPTH_LIMIT: usize = 16;
/// The longest list of numbers, and the longest prompt in bytes.
const LENGTH_LIMIT: usize = 4096;

#[derive(Deserialize)]
struct Array<'a> {
    data: &'a [u8],
    dtype: &'a str,
    shape: Numbers,
}

struct Numbers(Vec<f64>);

enum Field<'a> {
    Text(&'a str),
    List(Vec<f64>),
    Array(Box<Array<'a>>),
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(NumbersVisitor)
    }
}

struct NumbersVisitor;

impl<'de> Visitor<'de> for NumbersVisitor {
    type Value = Numbers;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of at most {LENGTH_LIMIT} numbers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Numbers, A::Error> {
        match list.size_hint() {
            Some(length) if length > LENGTH_LIMIT => Err(de::Error::invalid_length(length, &self)),
            _ => {
                std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Numbers)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Field<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FieldVisitor)
    }
}

struct FieldVisitor;

impl<'de> Visitor<'de> for FieldVisitor {
    type Value = Field<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a NumPy array, a list of numbers or a string")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Field<'de>, E> {
        Ok(Field::Text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Field<'de>, A::Error> {
        Ok(Field::List(NumbersVisitor.visit_seq(list)?.0))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Field<'de>, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(map)).map(Field::Array)
    }
}

/// Keeps these keys of a map. The others cost no memory, however many they are.
struct Only<'k>(&'k [&'k str]);

impl<'de> Visitor<'de> for Only<'_> {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a map with the keys {}", self.0.join(", "))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields<'de>, A::Error> {
        let mut fields = HashMap::new();
        while let Some(key) = map.next_key::<&str>()? {
            if self.0.contains(&key) {
                fields.insert(key, map.next_value().map_err(|e| de::Error::custom(format!("{key}: {e}")))?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Fields(fields))
    }
}

pub struct Fields<'a>(HashMap<&'a str, Field<'a>>);

impl<'a> Fields<'a> {
    /// Every one of `keys` must be there.
    pub fn parse(message: &'a [u8], keys: &[&str], optional: &[&str]) -> Result<Self> {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(message);
        deserializer.set_max_depth(DEPTH_LIMIT);
        let kept = [keys, optional].concat();
        let fields = deserializer.deserialize_map(Only(&kept)).context("cannot read the observation")?;
        let missing: Vec<_> = keys.iter().copied().filter(|key| !fields.0.contains_key(key)).collect();
        ensure!(missing.is_empty(), "the observation lacks {}", missing.join(", "));
        Ok(fields)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Result<&'a str> {
        match self.0[key] {
            Field::Text(text) if text.len() <= LENGTH_LIMIT => Ok(text),
            _ => bail!("{key} must be a string of at most {LENGTH_LIMIT} bytes"),
        }
    }

    /// A list, or an array of one dimension.
    pub fn vector(&self, key: &str) -> Result<Vec<f32>> {
        match &self.0[key] {
            Field::Array(array) if array.shape.0.len() != 1 => {
                bail!(
                    "{key} has {} dimensions; send one value for each joint, in a flat array",
                    array.shape.0.len()
                )
            }
            _ => self.numbers(key),
        }
    }

    pub fn numbers(&self, key: &str) -> Result<Vec<f32>> {
        match &self.0[key] {
            Field::List(numbers) => Ok(numbers.iter().map(|&number| number as f32).collect()),
            Field::Array(array) => array.numbers().with_context(|| key.to_string()),
            Field::Text(_) => bail!("{key} must be numbers, not a string"),
        }
    }

    pub fn image(&self, key: &str) -> Result<Image> {
        if let Field::Array(array) = &self.0[key]
            && let ("|u1", &[height, width, 3.]) = (array.dtype, &array.shape.0[..])
            && let (height @ 1.., width @ 1..) = (height as usize, width as usize)
            && height.checked_mul(width).and_then(|pixels| pixels.checked_mul(3)) == Some(array.data.len())
        {
            return Ok(Image { width, height, rgb: array.data.to_vec() });
        }
        bail!("{key} must be a uint8 RGB array of shape (height, width, 3)")
    }
}

impl Array<'_> {
    fn numbers(&self) -> Result<Vec<f32>> {
        fn read<const N: usize>(data: &[u8], number: fn([u8; N]) -> f32) -> Vec<f32> {
            data.as_chunks().0.iter().map(|&bytes| number(bytes)).collect()
        }
        ensure!(self.data.len() <= 8 * LENGTH_LIMIT, "the array is too long");
        let numbers = match self.dtype {
            "<f4" => read(self.data, f32::from_le_bytes),
            "<f8" => read(self.data, |bytes| f64::from_le_bytes(bytes) as f32),
            "<i4" => read(self.data, |bytes| i32::from_le_bytes(bytes) as f32),
            "<i8" => read(self.data, |bytes| i64::from_le_bytes(bytes) as f32),
            other => bail!("cannot read dtype {other:.8}; send float32 or float64"),
        };
        ensure!(
            self.shape.0.iter().product::<f64>() == numbers.len() as f64,
            "the data does not fill the shape"
        );
        Ok(numbers)
    }
}

struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

struct Actions<'a>(&'a Array2);

impl Serialize for Actions<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Array2 { width, values } = self.0;
        let data: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let mut map = serializer.serialize_map(Some(4))?;
        map.serialize_entry(&Bytes(b"__ndarray__"), &true)?;
        map.serialize_entry(&Bytes(b"data"), &Bytes(&data))?;
        map.serialize_entry(&Bytes(b"dtype"), "<f4")?;
        map.serialize_entry(&Bytes(b"shape"), &[values.len() / width, *width])?;
        map.end()
    }
}

pub fn reply(actions: &Array2, took: Duration) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Reply<'a> {
        actions: Actions<'a>,
        server_timing: HashMap<&'a str, f64>,
    }
    let server_timing = HashMap::from([("infer_ms", took.as_secs_f64() * 1e3)]);
    Ok(rmp_serde::to_vec_named(&Reply { actions: Actions(actions), server_timing })?)
}
