//! Whether a model fits the machine, decided from its config before its weights are downloaded.

use anyhow::{Result, bail};
use awr_kernels::Precision;
use awr_vlm::{Arithmetic, Role, Scorer};

use crate::{machine::Device, terminal};

/// Models to suggest, largest first, with the gigabytes that they need in bf16 and in int8.
const SMALLER: [(&str, [f64; 2]); 5] = [
    ("Qwen/Qwen3-VL-8B-Instruct", [17.8, 10.3]),
    ("Qwen/Qwen3-VL-4B-Instruct", [10., 5.9]),
    ("Qwen/Qwen3-VL-2B-Instruct", [5., 3.2]),
    ("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", [1.3, 0.9]),
    ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", [0.7, 0.5]),
];

/// The device's usual precision, or int8 if the model fits only so.
pub fn precision(model: &str, device: Device) -> Result<Arithmetic> {
    let (room, needs) = (device.room()?, Scorer::memory(terminal::source(model))?);
    let mut choices = [device.default_precision(), Precision::Bf16.into()].into_iter();
    Ok(choices
        .find(|&choice| needs(device.precision(choice, Role::Scoring)) <= room)
        .unwrap_or(Precision::Int8.into()))
}

pub fn check(model: &str, device: Device, arithmetic: Arithmetic) -> Result<()> {
    let (room, needs) = (device.room()?, Scorer::memory(terminal::source(model))?);
    let precision = device.precision(arithmetic, Role::Scoring);
    if needs(precision) <= room {
        return Ok(());
    }
    let lower = [Precision::Bf16, Precision::Int8].into_iter().find(|&precision| needs(precision) <= room);
    let remedy =
        lower.map_or_else(|| smaller_model(room), |precision| format!("use --precision {precision}"));
    let [needs, room] = [needs(precision), room].map(terminal::bytes);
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
