//! A model's files: its configuration, and safetensors that are mapped one tensor at a time.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use awr_data::hub;
use candle_core::{Device, Tensor};
use memmap2::{Mmap, MmapOptions};
use rayon::prelude::*;
use safetensors::{Dtype, SafeTensors, tensor::TensorInfo};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Compute, Role};

/// A Hub id or a folder.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a str,
    pub progress: hub::Progress<'a>,
}

impl Source<'_> {
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        hub::model_file(self.name, name, self.progress)
    }

    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        read_json(&self.file("config.json")?)
    }

    /// A JSON file that a model need not have.
    pub(crate) fn optional<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = hub::optional_model_file(self.name, name, self.progress)?;
        path.map_or(Ok(T::default()), |path| read_json(&path))
    }

    pub(crate) fn weights(&self, compute: &Compute) -> Result<Weights> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let shards = match hub::optional_model_file(self.name, "model.safetensors", self.progress)? {
            Some(whole) => vec![whole],
            None => {
                let index = self.file("model.safetensors.index.json");
                let index = index.with_context(|| format!("{} has no model.safetensors", self.name))?;
                let names: BTreeSet<_> = read_json::<Index>(&index)?.weight_map.into_values().collect();
                names.iter().map(|name| self.file(name)).collect::<Result<_>>()?
            }
        };
        Weights::open(&shards, compute)
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&text)
        .with_context(|| format!("{} does not describe a model that awr can run", path.display()))
}

#[allow(unsafe_code)]
fn map(file: &File, bytes: Option<Range<usize>>) -> std::io::Result<Mmap> {
    let mut options = MmapOptions::new();
    if let Some(bytes) = bytes {
        options.offset(bytes.start as u64).len(bytes.len()).populate();
    }
    // SAFETY: model files are not written while they are in use; downloads and exports replace them whole.
    unsafe { options.map(file) }
}

/// A tensor on disk.
#[derive(Clone)]
pub(crate) struct Stored {
    file: Arc<File>,
    /// Where the file's tensors begin.
    start: usize,
    info: TensorInfo,
}

impl Stored {
    pub fn shape(&self) -> &[usize] {
        &self.info.shape
    }

    /// Some indices of the first dimension, as `f32` on the CPU. No other part of the file stays in memory.
    pub fn rows(&self, rows: Range<usize>) -> Result<Tensor> {
        let (begin, end) = self.info.data_offsets;
        let mut shape = self.info.shape.clone();
        ensure!(rows.end <= shape[0], "row {} is past the end of a tensor of shape {shape:?}", rows.end - 1);
        let at = |row| self.start + begin + row * ((end - begin) / shape[0]);
        let bytes = map(&self.file, Some(at(rows.start)..at(rows.end)))?;
        shape[0] = rows.len();
        let values = match self.info.dtype {
            Dtype::F32 => widen(&bytes, f32::from_le_bytes),
            Dtype::BF16 => widen(&bytes, |bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)),
            _ => widen(&bytes, |bytes| half::f16::from_le_bytes(bytes).to_f32()),
        };
        Ok(Tensor::from_vec(values, shape, &Device::Cpu)?)
    }
}

fn widen<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32 + Sync) -> Vec<f32> {
    bytes.as_chunks().0.par_iter().with_min_len(1 << 16).map(|&bytes| value(bytes)).collect()
}

/// The tensors whose names start with some prefix.
#[derive(Clone)]
pub(crate) struct Weights {
    tensors: Arc<HashMap<String, Stored>>,
    prefix: String,
    /// For messages.
    origin: Arc<Path>,
    pub compute: Compute,
}

impl Weights {
    pub fn open(shards: &[PathBuf], compute: &Compute) -> Result<Self> {
        let mut tensors = HashMap::new();
        for path in shards {
            let file = Arc::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?);
            let (header, metadata) = SafeTensors::read_metadata(&map(&file, None)?).with_context(|| {
                format!("{} is not a whole safetensors file; delete it and fetch it again", path.display())
            })?;
            for (name, info) in metadata.tensors() {
                tensors.insert(name, Stored { file: file.clone(), start: 8 + header, info: info.clone() });
            }
        }
        let origin = shards.first().context("the model's index lists no tensors")?.as_path().into();
        Ok(Self { tensors: Arc::new(tensors), prefix: String::new(), origin, compute: compute.clone() })
    }

    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    pub fn in_role(&self, role: Role) -> Self {
        Self { compute: self.compute.in_role(role), ..self.clone() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(&format!("{}{name}", self.prefix))
    }

    pub fn stored(&self, name: &str, shape: &[usize]) -> Result<&Stored> {
        let (name, origin) = (format!("{}{name}", self.prefix), self.origin.display());
        let stored = self.tensors.get(&name).with_context(|| format!("{origin} has no tensor {name}"))?;
        let found = stored.shape();
        ensure!(found == shape, "{origin}: {name} has shape {found:?}, but config.json implies {shape:?}");
        let is_float = matches!(stored.info.dtype, Dtype::F32 | Dtype::BF16 | Dtype::F16);
        ensure!(is_float, "{origin}: {name} is quantised; use the original model, with --precision int8");
        Ok(stored)
    }

    /// As `f32` on the CPU.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.stored(name, shape)?.rows(0..shape[0])
    }
}
