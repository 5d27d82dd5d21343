//! Named weights: where each comes from, which are trained, and how they are written back.
//!
//! A network holds its frozen weights and only the [`Slot`]s of its trained ones, so one network serves
//! every weighting.

use std::{collections::HashSet, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use awr_core::safetensors::{self, Entry, LazyTensor, Reader};
use burn::tensor::Tensor;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rand_distr::StandardNormal;

use crate::ops::{Backend, FrozenMatrix, to_vec};

pub const WEIGHTS: &str = "model.safetensors";

/// The place of a trained tensor in a weighting's parameters.
#[derive(Clone, Copy, Debug)]
pub struct Slot(usize);

/// One weighting's parameters or a stack's, and the backend that runs them.
#[derive(Clone)]
pub struct ForwardContext {
    pub backend: Backend,
    pub parameters: Arc<[Tensor<2>]>,
}

impl ForwardContext {
    /// For layers that have no trained weights.
    pub fn frozen(backend: &Backend) -> Self {
        Self { backend: backend.clone(), parameters: [].into() }
    }
}

impl std::ops::Index<Slot> for ForwardContext {
    type Output = Tensor<2>;

    fn index(&self, slot: Slot) -> &Tensor<2> {
        &self.parameters[slot.0]
    }
}

/// How a tensor starts when no checkpoint holds it.
#[derive(Clone, Copy)]
pub enum Init {
    Constant(f32),
    Normal(f32),
    /// PyTorch's default for a linear layer with this many inputs.
    FanIn(usize),
}

/// A folder's weights, and how the policy's tensor names map onto them.
pub struct Source {
    file: Reader,
    holds: Holds,
}

enum Holds {
    /// The tensors under this prefix, without it. The rest of the policy starts afresh.
    Backbone(&'static str),
    /// The whole policy and nothing else. Parts of names may have these aliases.
    Policy(&'static [[&'static str; 2]]),
}

impl Source {
    pub fn backbone(folder: &Path, prefix: &'static str) -> Result<Self> {
        Ok(Self { file: Reader::open(&[folder.join(WEIGHTS)])?, holds: Holds::Backbone(prefix) })
    }

    pub fn policy(folder: &Path, aliases: &'static [[&'static str; 2]]) -> Result<Self> {
        Ok(Self { file: Reader::open(&[folder.join(WEIGHTS)])?, holds: Holds::Policy(aliases) })
    }

    /// The name in the file, unless this is a tensor that the file is not meant to have.
    pub fn name(&self, name: &str) -> Option<String> {
        match self.holds {
            Holds::Backbone(prefix) => name.strip_prefix(prefix).map(str::to_owned),
            Holds::Policy(aliases) => {
                let mut spellings = vec![name.to_owned()];
                for [part, alias] in aliases {
                    spellings.extend(spellings.clone().iter().map(|name| name.replace(part, alias)));
                }
                spellings.into_iter().find(|name| self.file.has(name)).or(Some(name.to_owned()))
            }
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.name(name).is_some_and(|name| self.file.has(&name))
    }

    pub fn shape<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        let name = self.name(name).unwrap_or_else(|| name.to_owned());
        let (shape, path) = (&self.file.get(&name)?.shape[..], self.file.path().display());
        let sizes = <[usize; N]>::try_from(shape).ok().filter(|sizes| !sizes.contains(&0));
        sizes.with_context(|| format!("{name} in {path} has shape {shape:?}, not {N} sizes above zero"))
    }
}

/// For where no error can be returned. The file is open and the tensor checked, so only a lack of memory fails.
fn values_of(tensor: &LazyTensor) -> Vec<f32> {
    tensor.values().expect("memory to map a tensor")
}

pub struct Parameter {
    pub name: String,
    /// As the checkpoint has it. In memory a vector is [1, width].
    pub shape: Vec<usize>,
    pub trained: bool,
}

/// A low-rank change to a frozen weight: `weight + scale b a`.
#[derive(Clone, Copy)]
pub struct Adapter {
    pub a: Slot,
    pub b: Slot,
    pub scale: f32,
}

/// Every tensor of a policy.
#[derive(Default)]
pub struct Layout {
    pub parameters: Vec<Parameter>,
    kept: Vec<(String, LazyTensor)>,
    adapters: Vec<(String, Adapter)>,
    /// The number of frozen weights that are held in memory.
    pub frozen: usize,
}

impl Layout {
    fn entries<'a>(&'a self, values: &'a [Tensor<2>]) -> Result<Vec<(String, Entry<'a>)>> {
        let in_adapter = |i| self.adapters.iter().any(|(_, adapter)| i == adapter.a.0 || i == adapter.b.0);
        let own = self.parameters.iter().enumerate().filter(|(i, _)| !in_adapter(*i));
        let own =
            own.map(|(i, own)| Ok((own.name.clone(), Entry::new(&own.shape, move || to_vec(&values[i])))));
        let kept = self.kept.iter().map(|(name, kept)| {
            let Some(&(_, adapter)) = self.adapters.iter().find(|(adapted, _)| adapted == name) else {
                return Ok((name.clone(), kept.copy()?));
            };
            let merged = move || {
                let change = values[adapter.b.0].clone().matmul(values[adapter.a.0].clone()) * adapter.scale;
                values_of(kept).iter().zip(to_vec(&change)).map(|(weight, change)| weight + change).collect()
            };
            Ok((name.clone(), Entry::new(&kept.shape, merged)))
        });
        own.chain(kept).collect()
    }

    /// Writes the whole policy, with adapters merged into their weights.
    pub fn write(&self, path: &Path, values: &[Tensor<2>]) -> Result<()> {
        safetensors::write(path, self.entries(values)?, ("format", "pt".into()))
    }

    /// The first row of every frozen tensor: enough to tell two models apart, without reading either whole.
    pub fn frozen_rows(&self) -> Result<Vec<Vec<f32>>> {
        self.kept.iter().map(|(_, kept)| kept.rows(0..1)?.values()).collect()
    }

    pub fn file_bytes(&self, values: &[Tensor<2>]) -> Result<usize> {
        Ok(self.entries(values)?.iter().map(|(_, entry)| entry.byte_len()).sum())
    }
}

/// Collects the tensors of a network as it is built.
pub struct Builder {
    backend: Backend,
    source: Option<Source>,
    /// `None` when the network is only to act, so that all its matrices can be packed once.
    rng: Option<ChaCha8Rng>,
    layout: Layout,
    values: Vec<Tensor<2>>,
    used: HashSet<String>,
}

impl Builder {
    /// Without a `seed` for fresh parameters, the network is only to act.
    pub fn new(backend: &Backend, source: Option<Source>, seed: Option<u64>) -> Self {
        let (layout, values, used) = Default::default();
        Self {
            backend: backend.clone(),
            source,
            rng: seed.map(ChaCha8Rng::seed_from_u64),
            layout,
            values,
            used,
        }
    }

    pub fn trains(&self) -> bool {
        self.rng.is_some()
    }

    pub fn source(&self) -> Result<&Source> {
        self.source.as_ref().context("the policy needs a checkpoint to start from")
    }

    fn read(&mut self, name: &str, shape: &[usize]) -> Result<LazyTensor> {
        let source = self.source()?;
        let name =
            source.name(name).with_context(|| format!("there is no checkpoint to take {name} from"))?;
        let tensor = source.file.get_shaped(&name, shape)?.clone();
        self.used.insert(name);
        Ok(tensor)
    }

    /// A tensor that is copied to the export unchanged.
    pub fn keep(&mut self, name: &str, shape: &[usize]) -> Result<LazyTensor> {
        let kept = self.read(name, shape)?;
        self.layout.kept.push((name.to_owned(), kept.clone()));
        Ok(kept)
    }

    pub fn frozen_vector(&mut self, name: &str, width: usize) -> Result<Tensor<2>> {
        let values = self.keep(name, &[width])?.values()?;
        Ok(self.backend.tensor(values, width))
    }

    pub fn frozen_matrix(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Arc<FrozenMatrix>> {
        let kept = self.keep(name, &[outputs, inputs])?;
        self.layout.frozen += inputs * outputs;
        Ok(Arc::new(FrozenMatrix::new(inputs, move || values_of(&kept))))
    }

    /// From the source if it is meant to hold this tensor, and otherwise fresh.
    pub fn parameter(&mut self, name: &str, shape: &[usize], init: Init) -> Result<Slot> {
        if self.source.as_ref().is_some_and(|source| source.name(name).is_some()) {
            let values = self.read(name, shape)?.values()?;
            return Ok(self.push(name, shape, values));
        }
        Ok(self.fresh(name, shape, init))
    }

    fn fresh(&mut self, name: &str, shape: &[usize], init: Init) -> Slot {
        let rng = self.rng.as_mut().expect("a network that only acts is read whole");
        let draw = |_| match init {
            Init::Constant(value) => value,
            Init::Normal(deviation) => rng.sample::<f32, _>(StandardNormal) * deviation,
            Init::FanIn(inputs) => rng.random_range(-1f32..1.) / (inputs as f32).sqrt(),
        };
        let values = (0..shape.iter().product()).map(draw).collect();
        self.push(name, shape, values)
    }

    fn push(&mut self, name: &str, shape: &[usize], values: Vec<f32>) -> Slot {
        let parameter = Parameter { name: name.into(), shape: shape.into(), trained: true };
        self.layout.parameters.push(parameter);
        self.values.push(self.backend.tensor(values, shape[shape.len() - 1]));
        Slot(self.values.len() - 1)
    }

    /// An adapter for the frozen `{layer}.weight` that starts as no change.
    pub fn adapter(&mut self, layer: &str, shape: [usize; 2], rank: usize, scale: f32) -> Adapter {
        let [inputs, outputs] = shape;
        let a = self.fresh(&format!("{layer}.lora_A.weight"), &[rank, inputs], Init::FanIn(inputs));
        let b = self.fresh(&format!("{layer}.lora_B.weight"), &[outputs, rank], Init::Constant(0.));
        self.layout.adapters.push((format!("{layer}.weight"), Adapter { a, b, scale }));
        Adapter { a, b, scale }
    }

    /// Leaves the parameters under `prefix` as they start.
    pub fn hold(&mut self, prefix: &str) {
        let held = self.layout.parameters.iter_mut().filter(|parameter| parameter.name.starts_with(prefix));
        held.for_each(|parameter| parameter.trained = false);
    }

    /// The layout and the starting parameters.
    pub fn finish(self) -> Result<(Layout, Vec<Tensor<2>>)> {
        if let Some(Source { file, holds: Holds::Policy(_) }) = &self.source {
            // LeRobot once kept its statistics among the weights.
            let statistics = ["normalize_inputs.", "normalize_targets.", "unnormalize_outputs."];
            let mut spare = file.names();
            spare.retain(|name| {
                !self.used.contains(*name) && !statistics.iter().any(|old| name.starts_with(old))
            });
            ensure!(
                spare.is_empty(),
                "{} has {} tensors that this policy has no place for, such as {}",
                file.path().display(),
                spare.len(),
                spare[0]
            );
        }
        Ok((self.layout, self.values))
    }
}
