//! Opens a GPU of any maker, through Vulkan, Metal or DirectX.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use burn::tensor::{
    DType, Device,
    wgpu::wgpu::{self, Adapter, DeviceType},
};

use super::cubecl::runs_a_kernel;

/// Lets a software driver stand in for a GPU.
const ALLOW_SOFTWARE: &str = "AWR_SOFTWARE_GPU";

/// With its own memory in bytes, if it says. It has run a kernel.
pub fn open() -> Result<(Device, Option<u64>)> {
    // A process can set a device up only once.
    static GPU: LazyLock<Result<(Device, Option<u64>)>> = LazyLock::new(set_up);
    GPU.as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
}

fn set_up() -> Result<(Device, Option<u64>)> {
    const REMEDY: &str = "install your GPU's driver (on Linux, its Vulkan one), or use --device cpu";
    let (device, setup) =
        Device::wgpu_options().init_with_setup().with_context(|| format!("no GPU is found; {REMEDY}"))?;
    let info = setup.adapter.get_info();
    ensure!(
        info.device_type != DeviceType::Cpu || std::env::var(ALLOW_SOFTWARE).is_ok_and(|value| value == "1"),
        "no GPU is found, only the software driver {}, which is far slower than the CPU; {REMEDY}. To test with it, \
         set {ALLOW_SOFTWARE}=1",
        info.name
    );
    ensure!(runs_a_kernel(&device, DType::F32), "{} cannot run burn's kernels; {REMEDY}", info.name);
    Ok((device, own_memory(&setup.adapter).filter(|_| info.device_type == DeviceType::DiscreteGpu)))
}

/// wgpu does not say, but Vulkan does.
#[allow(unsafe_code)]
fn own_memory(adapter: &Adapter) -> Option<u64> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the handles outlive the call, which only reads.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        vulkan
            .shared_instance()
            .raw_instance()
            .get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter();
    heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0).map(|heap| heap.size).max()
}
