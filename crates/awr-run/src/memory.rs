//! Whether a model fits the machine, decided from its config before its weights are downloaded.

use anyhow::{Result, bail, ensure};
use awr_core::{Compute, Device, Precision, PrecisionPolicy, Role};
use awr_vlm::{LocalScorer, Source};

use crate::reporter::bytes;

/// The share of a computer's memory that a model may take; the rest is for the system and for frames.
const SHARE: f64 = 0.85;

/// Models to suggest, largest first, with the gigabytes that they need in bf16 and in int8.
const SMALLER: [(&str, [f64; 2]); 5] = [
    ("Qwen/Qwen3-VL-8B-Instruct", [17.8, 10.3]),
    ("Qwen/Qwen3-VL-4B-Instruct", [10., 5.9]),
    ("Qwen/Qwen3-VL-2B-Instruct", [5., 3.2]),
    ("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", [1.3, 0.9]),
    ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", [0.7, 0.5]),
];

/// The bytes that a model may take, within any container's limit.
pub fn room(device: Device) -> Result<u64> {
    if let Some(free) = awr_vlm::free_gpu_memory(device)? {
        return Ok(free);
    }
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    Ok((total as f64 * SHARE) as u64)
}

/// The bytes that training may take on each GPU. `None` without one.
pub fn on_gpu(device: Device) -> Result<Option<u64>> {
    if device != Device::Gpu {
        return awr_vlm::free_gpu_memory(device);
    }
    // The screen needs some of a GPU's own memory, and other programs much of a shared one.
    Ok(Some(awr_policy::gpu_memory()?.map_or(room(device)? * 3 / 4, |all| (all as f64 * SHARE) as u64)))
}

pub fn check_training(needs: u64, device: Device) -> Result<()> {
    let has = on_gpu(device)?.map_or_else(|| room(device), Ok)?;
    ensure!(
        needs <= has,
        "training needs {} of memory and this device has {}; train fewer --arms, or lower micro_batch_size",
        bytes(needs),
        bytes(has)
    );
    Ok(())
}

/// The device's usual precision, or a narrower one if the model fits only so.
pub fn precision(model: Source, device: Device) -> Result<PrecisionPolicy> {
    let (room, needs) = (room(device)?, LocalScorer::memory(model)?);
    let choices =
        [None, Some(Precision::Bf16.into())].map(|asked| Compute::new(device, asked, Role::Scoring));
    let fitting = choices.into_iter().find(|choice| needs(choice.precision_of(Role::Scoring)) <= room);
    Ok(fitting.map_or(Precision::Int8.into(), |choice| choice.precision))
}

pub fn check(model: Source, compute: Compute) -> Result<()> {
    let (room, needs) = (room(compute.device)?, LocalScorer::memory(model)?);
    let (model, precision) = (model.name, compute.precision_of(Role::Scoring));
    if needs(precision) <= room {
        return Ok(());
    }
    let lower = [Precision::Bf16, Precision::Int8].into_iter().find(|&precision| needs(precision) <= room);
    let remedy =
        lower.map_or_else(|| smaller_model(room), |precision| format!("use --precision {precision}"));
    let [needs, room] = [needs(precision), room].map(bytes);
    bail!("{model} needs {needs} of memory in {precision}, and this device has {room}; {remedy}")
}

fn smaller_model(room: u64) -> String {
    let fits = |gigabytes: f64| gigabytes * 1e9 <= room as f64;
    match SMALLER.iter().find(|(_, [_, int8])| fits(*int8)) {
        Some((model, [bf16, _])) if fits(*bf16) => format!("use --model {model}"),
        Some((model, _)) => format!("use --model {model} --precision int8"),
        None => "use a machine with more memory".into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_largest_model_that_fits_is_suggested() {
        let remedy = |gigabytes: u64| super::smaller_model(gigabytes * 1_000_000_000);
        assert_eq!(remedy(24), "use --model Qwen/Qwen3-VL-8B-Instruct");
        assert_eq!(remedy(12), "use --model Qwen/Qwen3-VL-8B-Instruct --precision int8");
        assert_eq!(remedy(5), "use --model Qwen/Qwen3-VL-2B-Instruct");
    }
}
