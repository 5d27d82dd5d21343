//! A checkpoint's tensors by name, with the backend that they are being loaded for.

use std::{fmt::Display, path::Path, sync::Arc};

use anyhow::Result;
use awr_core::{
    Role,
    safetensors::{LazyTensor, Reader},
};
use candle_core::{Device, Tensor};

use crate::backend::Backend;

/// The tensors whose names start with some prefix.
#[derive(Clone)]
pub(crate) struct Weights {
    reader: Arc<Reader>,
    prefix: String,
    pub backend: Backend,
}

impl Weights {
    pub fn open(shards: &[impl AsRef<Path>], backend: Backend) -> Result<Self> {
        Ok(Self { reader: Arc::new(Reader::open(shards)?), prefix: String::new(), backend })
    }

    pub fn at(&self, name: impl Display) -> Self {
        Self { prefix: format!("{}{}.", self.prefix, name.to_string().trim_end_matches('.')), ..self.clone() }
    }

    pub fn in_role(&self, role: Role) -> Self {
        Self { backend: self.backend.in_role(role), ..self.clone() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.reader.has(&format!("{}{name}", self.prefix))
    }

    pub fn lazy(&self, name: &str, shape: &[usize]) -> Result<&LazyTensor> {
        self.reader.get_shaped(&format!("{}{name}", self.prefix), shape)
    }

    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        load(self.lazy(name, shape)?)
    }
}

/// As `f32` on the CPU.
pub(crate) fn load(tensor: &LazyTensor) -> Result<Tensor> {
    Ok(Tensor::from_vec(tensor.values()?, &tensor.shape[..], &Device::Cpu)?)
}
