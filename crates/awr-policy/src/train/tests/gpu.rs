//! wgpu against the CPU. Without a GPU, set AWR_SOFTWARE_GPU=1 and install Mesa's Vulkan driver.

use awr_core::{Compute, Device, Role};

use super::{cameras, fixtures::*};
use crate::{Observation, Resumed, Trainer, TrainingSet};

fn losses(trainer: &mut Trainer, steps: usize) -> Vec<f32> {
    (0..steps).flat_map(|_| trainer.step().unwrap().weightings).map(|it| it.unwrap().loss).collect()
}

/// Ten steps on the CPU; on the GPU; and on each in turn, through a checkpoint.
fn trains_as_the_cpu_does(mut run: Run, data: fn() -> TrainingSet) {
    let (cpu, gpu) = (run.compute, Compute::new(Device::Gpu, None, Role::Training));
    let want = losses(&mut run.on(data()).unwrap(), 10);
    for turns in [&[(gpu, 10)][..], &[(gpu, 3), (cpu, 3), (gpu, 4)]] {
        let (mut got, mut done, file) = (vec![], 0, run.folder.path().join(turns.len().to_string()));
        for &(compute, steps) in turns {
            run.compute = compute;
            let mut trainer = run.on(data()).unwrap();
            let resumed = trainer.resume(&file).unwrap();
            assert_eq!(resumed[1], if done == 0 { Resumed::New } else { Resumed::After(done) });
            got.extend(losses(&mut trainer, steps));
            trainer.save(&file).unwrap();
            done += steps;
        }
        let worst = got.iter().zip(&want).map(|(got, want)| (got / want - 1.).abs()).fold(0., f32::max);
        println!("{}: the losses differ by {worst:e}", run.policy.name());
        assert!(got.len() == want.len() && worst < 1e-3, "{got:?} against {want:?}");
    }
}

#[test]
fn compact() {
    trains_as_the_cpu_does(cameras::run(), cameras::filmed);
}

#[test]
fn smolvla() {
    trains_as_the_cpu_does(Run::smolvla(), data);
}

#[test]
fn pi0() {
    trains_as_the_cpu_does(Run::pi0(false, 2), data);
}

#[test]
fn a_policy_acts_as_on_the_cpu() {
    let mut run = Run::smolvla();
    let (folder, features) = (run.export(2), features(3));
    let observation =
        Observation { state: &[50., 3., 7.], features: &features, task: &[1, 2], ..Default::default() };
    let want = run.load(&folder).unwrap().act(&observation, 0).unwrap();
    run.compute = Compute::new(Device::Gpu, None, Role::SmolVlaActing);
    assert_close(&run.load(&folder).unwrap().act(&observation, 0).unwrap().values, &want.values, 1e-4);
}
