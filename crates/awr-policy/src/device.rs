//! Where a policy is trained or run.

use anyhow::{Result, ensure};
use awr_kernels::Precision;
use serde::Deserialize;

use crate::ops::Engine;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    #[default]
    Cpu,
    /// The cards of these indices. Each takes its share of every batch; a policy acts on the first.
    Cuda(Vec<usize>),
    /// What that many cards would run, slowly, on the CPU. It is for checking that code without a card.
    Rehearsal(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Compute {
    pub device: Device,
    /// Of matrix products. Parameters, moments and everything between products stay `f32`.
    pub precision: Precision,
}

impl From<Precision> for Compute {
    fn from(precision: Precision) -> Self {
        Self { device: Device::Cpu, precision }
    }
}

impl Compute {
    /// One per card.
    pub(crate) fn engines(&self) -> Result<Vec<Engine>> {
        let on_card = if self.precision == Precision::F32 { Precision::F32 } else { Precision::Bf16 };
        let card = |device| Engine::card(device, on_card);
        let engines = match &self.device {
            // Neither gradients nor actions survive eight bits.
            Device::Cpu if self.precision == Precision::Int8 => vec![Engine::cpu(Precision::fastest_float())],
            Device::Cpu => vec![Engine::cpu(self.precision)],
            Device::Rehearsal(cards) => {
                (0..*cards).map(|_| card(burn::tensor::Device::flex())).collect::<Result<_>>()?
            }
            Device::Cuda(indices) => {
                let distinct = indices.iter().enumerate().all(|(i, index)| !indices[..i].contains(index));
                ensure!(distinct, "the cards {indices:?} name one twice");
                indices.iter().map(|&index| card(cuda(index)?)).collect::<Result<_>>()?
            }
        };
        ensure!(!engines.is_empty(), "the device names no card");
        Ok(engines)
    }
}

#[cfg(feature = "cuda")]
fn cuda(index: usize) -> Result<burn::tensor::Device> {
    use burn::tensor::{Device, DeviceType};

    // burn panics where there is no driver.
    let cards = std::panic::catch_unwind(|| Device::enumerate(DeviceType::Cuda).len()).unwrap_or(0);
    ensure!(index < cards, "there is no cuda:{index}; the driver shows {cards} cards (see nvidia-smi)");
    Ok(Device::cuda(index))
}

#[cfg(not(feature = "cuda"))]
fn cuda(_: usize) -> Result<burn::tensor::Device> {
    anyhow::bail!("this awr was built without CUDA; build it with `--features cuda`, or use the CPU")
}
