//! Safetensors files, mapped one tensor at a time and written atomically.

use std::{
    collections::HashMap,
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use half::f16;
use memmap2::{Mmap, MmapOptions};
use rayon::prelude::*;
use safetensors::{
    Dtype, SafeTensors,
    tensor::{Metadata, TensorInfo},
};

use crate::files::write_atomically_with;

/// The tensors of one file, or of a model's shards.
pub struct Reader {
    /// The first file, for messages.
    path: PathBuf,
    tensors: HashMap<String, LazyTensor>,
    metadata: HashMap<String, String>,
}

/// A tensor on disk.
#[derive(Clone)]
pub struct LazyTensor {
    file: Arc<File>,
    bytes: Range<usize>,
    dtype: Dtype,
    pub shape: Vec<usize>,
}

#[allow(unsafe_code)]
fn map(file: &File, options: &MmapOptions) -> std::io::Result<Mmap> {
    // SAFETY: tensor files are not written while they are in use; downloads and exports replace them whole.
    unsafe { options.map(file) }
}

impl Reader {
    pub fn open(shards: &[impl AsRef<Path>]) -> Result<Self> {
        let path = shards.first().context("the model's index lists no tensors")?.as_ref().into();
        let mut reader = Self { path, tensors: HashMap::new(), metadata: HashMap::new() };
        for path in shards.iter().map(AsRef::as_ref) {
            let file = Arc::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?);
            let damaged = || format!("{} is damaged or incomplete; fetch or write it again", path.display());
            let whole = map(&file, &MmapOptions::new()).with_context(damaged)?;
            let (length, header) = SafeTensors::read_metadata(&whole).with_context(damaged)?;
            reader.metadata.extend(header.metadata().clone().unwrap_or_default());
            for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in header.tensors() {
                let bytes = 8 + length + start..8 + length + end;
                let tensor = LazyTensor { file: file.clone(), bytes, dtype: *dtype, shape: shape.clone() };
                reader.tensors.insert(name, tensor);
            }
        }
        Ok(reader)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// In order of name.
    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.tensors.keys().map(String::as_str).collect();
        names.sort_unstable();
        names
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// A tensor of floats.
    pub fn get(&self, name: &str) -> Result<&LazyTensor> {
        let path = self.path.display();
        let tensor = self.tensors.get(name).with_context(|| format!("{path} lacks the tensor {name}"))?;
        ensure!(
            matches!(tensor.dtype, Dtype::F32 | Dtype::BF16 | Dtype::F16),
            "{name} in {path} is quantised to {}; use the original model, with --precision int8",
            tensor.dtype
        );
        Ok(tensor)
    }

    pub fn get_shaped(&self, name: &str, shape: &[usize]) -> Result<&LazyTensor> {
        let (tensor, path) = (self.get(name)?, self.path.display());
        let found = &tensor.shape;
        ensure!(found == shape, "{name} in {path} has shape {found:?}, but the config implies {shape:?}");
        Ok(tensor)
    }
}

impl LazyTensor {
    /// Some indices of the first dimension.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let (mut shape, count) = (self.shape.clone(), self.shape.first().copied().unwrap_or(0));
        ensure!(
            rows.start < rows.end && rows.end <= count,
            "a tensor of shape {shape:?} has no rows {rows:?}"
        );
        let at = |row| self.bytes.start + row * (self.bytes.len() / count);
        shape[0] = rows.len();
        Ok(Self { bytes: at(rows.start)..at(rows.end), shape, ..self.clone() })
    }

    fn map(&self) -> Result<Mmap> {
        Ok(map(
            &self.file,
            MmapOptions::new().offset(self.bytes.start as u64).len(self.bytes.len()).populate(),
        )?)
    }

    /// No part of the file stays in memory.
    pub fn values(&self) -> Result<Vec<f32>> {
        fn widen<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32 + Sync) -> Vec<f32> {
            bytes.as_chunks().0.par_iter().with_min_len(1 << 16).map(|&bytes| value(bytes)).collect()
        }
        let bytes = self.map()?;
        Ok(match self.dtype {
            Dtype::F32 => widen(&bytes, f32::from_le_bytes),
            Dtype::BF16 => widen(&bytes, |bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)),
            _ => widen(&bytes, |bytes| f16::from_le_bytes(bytes).to_f32()),
        })
    }

    /// The same values, in half the space if they are `bf16` numbers stored as `f32`, as SmolVLM2's are.
    pub fn copy(&self) -> Result<Entry<'_>> {
        let is_bf16 =
            self.dtype == Dtype::F32 && self.map()?.as_chunks().0.iter().all(|&[a, b, _, _]| a | b == 0);
        let bytes = move || {
            let bytes = self.map()?;
            let high_halves = || bytes.as_chunks().0.iter().flat_map(|&[_, _, c, d]| [c, d]).collect();
            Ok(if is_bf16 { high_halves() } else { bytes.to_vec() })
        };
        let dtype = if is_bf16 { Dtype::BF16 } else { self.dtype };
        Ok(Entry { dtype, shape: self.shape.clone(), bytes: Box::new(bytes) })
    }
}

/// A tensor to write. Its bytes are made when their turn comes, so a file is never whole in memory.
pub struct Entry<'a> {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Box<dyn Fn() -> Result<Vec<u8>> + 'a>,
}

impl<'a> Entry<'a> {
    pub fn new(shape: &[usize], values: impl Fn() -> Vec<f32> + 'a) -> Self {
        let bytes = move || Ok(bytemuck::cast_slice(&values()).to_vec());
        Self { dtype: Dtype::F32, shape: shape.to_vec(), bytes: Box::new(bytes) }
    }

    pub fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }
}

/// `metadata` is one key and value for the header.
///
/// The library's own writer makes a file that only its owner can read, and does not sync it.
pub fn write<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (String, Entry<'a>)>,
    metadata: (&str, String),
) -> Result<()> {
    let (mut tensors, mut end) = (Vec::from_iter(tensors), 0);
    // The widest type goes first, which keeps every tensor aligned.
    tensors.sort_by(|(a, x), (b, y)| y.dtype.cmp(&x.dtype).then(a.cmp(b)));
    let info = |(name, entry): &(String, Entry)| {
        let start = end;
        end += entry.byte_len();
        (
            name.clone(),
            TensorInfo { dtype: entry.dtype, shape: entry.shape.clone(), data_offsets: (start, end) },
        )
    };
    let metadata = HashMap::from([(metadata.0.to_owned(), metadata.1)]);
    let mut header = serde_json::to_vec(&Metadata::new(Some(metadata), tensors.iter().map(info).collect())?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    write_atomically_with(path, |out| {
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        tensors.iter().try_for_each(|(_, entry)| Ok(out.write_all(&(entry.bytes)()?)?))
    })
}
