use anyhow::ensure;
use awr_core::{Array2, Compute, Device, Precision};
use serde_json::json;

use super::fixtures::*;
use crate::{data::TrainingSet, ops::to_vec};

fn first_gradient(run: &Run) -> Vec<f32> {
    run.after(0).next_gradient().unwrap().into_iter().flat_map(|(_, values)| values).collect()
}

#[test]
fn weights_of_one_equal_bc_whatever_others_train_beside_them() {
    for mut run in Run::each() {
        run.weightings.push(weighting("ones", |_| 1.));
        let together = run.after(4);
        run.weightings.truncate(1);
        let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| run.after(4));
        for ones in [0, 2] {
            assert_same(&run, &bits(&together, ones), &bits(&alone, 0));
        }
        assert!(bits(&together, 1) != bits(&together, 0));
    }
}

#[test]
fn padded_steps_and_dimensions_are_neither_learned_nor_counted() {
    let mut run = Run::smolvla();
    run.train.batch_size = Some(2);
    let mut trainer = run.on(TrainingSet { episodes: vec![3..5, 9..9], ..data() }).unwrap();
    let mut batch = trainer.next_batch();
    batch.frames.sort_by_key(|frame| frame.row);
    let targets = trainer.examples.targets(&trainer.backends[0], &batch, 0..2);
    let (step, none) = ([1., 1., 1., 0.], [0.; 4]);
    assert_eq!(to_vec(&targets.valid), [step, step, none, none, step, none, none, none].concat());
    assert_eq!(targets.count, 9);
}

#[test]
fn every_device_and_precision_trains_alike() {
    for mut run in Run::each() {
        let (gradient, step) = (first_gradient(&run), run.after(2).step().unwrap());
        for device in [Device::Cpu, Device::Rehearsal(1), Device::Rehearsal(3)] {
            for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 0.05)] {
                run.compute = Compute { device, precision: precision.into() };
                assert_close(&first_gradient(&run), &gradient, tolerance);
                assert_close(
                    &[run.after(2).step().unwrap().weightings[1].unwrap().loss],
                    &[step.weightings[1].unwrap().loss],
                    tolerance,
                );
            }
        }
    }
}

#[test]
fn a_device_that_cannot_be_used_is_refused() {
    let mut run = Run::compact(false);
    run.compute.device = Device::Rehearsal(6);
    assert_refused(run.on(data()), "batch_size is 5, but must be from 6");
    run.compute.device = Device::Cuda(1 << 63);
    assert_refused(run.on(data()), "cuda");
}

#[test]
fn features_that_fail_to_load_stop_the_step_that_needs_them() {
    let mut run = Run::smolvla();
    run.train.batch_size = Some(1);
    let (mut data, second_row) = (data(), run.after(1).next_batch().rows[0]);
    data.images.as_mut().unwrap().fill = Box::new(move |row, _, _| {
        ensure!(row != second_row, "a torn cache");
        Ok(())
    });
    let mut trainer = run.on(data).unwrap();
    trainer.step().unwrap();
    assert_refused(trainer.step(), "a torn cache");
    assert_eq!(trainer.steps_done(), 1);
}

#[test]
fn micro_batches_add_up_to_the_batch() {
    for mut run in Run::each() {
        let whole = first_gradient(&run);
        run.train.micro_batch_size = Some(2);
        assert_close(&first_gradient(&run), &whole, 1e-5);
    }
}

#[test]
fn training_beats_the_mean_action_on_held_out_episodes() {
    for mut run in [Run::smolvla(), Run::compact(false)] {
        (run.train.steps, run.train.batch_size) = (Some(300), Some(16));
        run.weightings.truncate(1);
        let evaluation = run.after(300).evaluate().unwrap();
        assert!(evaluation.frames == 8 && evaluation.has_learned(0), "{evaluation:?}");
        assert!(evaluation.errors[0] < 0.5 * evaluation.mean_action_error, "{evaluation:?}");
    }
}

#[test]
fn actions_are_relative_only_where_they_follow_the_state() {
    let mut velocities = data();
    velocities.action.values.iter_mut().skip(1).step_by(3).for_each(|action| *action *= 0.01);
    let run = Run::compact(false);
    assert_eq!(run.after(0).examples.joints.relative, [0, 1]);
    assert_eq!(run.on(velocities).unwrap().examples.joints.relative, [0]);
}

#[test]
fn bad_weights_data_and_settings_are_refused() {
    let mut run = Run::smolvla();
    let mut broken = data();
    broken.state.values[13] = f32::NAN;
    assert_refused(run.on(broken), "the state of frame 4 is NaN");
    assert_refused(run.on(TrainingSet { images: None, ..data() }), "needs a camera");
    assert_refused(run.on(TrainingSet { tasks: vec![vec![416]; 2], ..data() }).unwrap().step(), "token 416");
    for (weight, words) in [(0., "the weight 0"), (-1., "not negative"), (f32::NAN, "finite")] {
        run.weightings = vec![weighting("odd", |_| weight)];
        assert_refused(run.on(data()), words);
    }
    run.weightings = vec![weighting("../up", |_| 1.)];
    assert_refused(run.on(data()), "names a folder");

    let bad = json!({
        "n_action_steps": 9, "max_action_dim": 2, "num_vlm_layers": 4, "resize_imgs_with_padding": [8, 9],
        "expert_width_multiplier": 0.001, "optimizer_lr": -1, "num_steps": 0, "chunk_size": 1_000_000,
        "attention_mode": "none", "lora_rank": 1,
    });
    for (name, value) in bad.as_object().unwrap() {
        let mut run = Run::smolvla();
        assert_refused(run.set(json!({name: value})).and_then(|()| run.on(data())), name);
    }
}

#[test]
fn a_diverged_step_is_an_error_that_changes_nothing() {
    let mut run = Run::compact(false);
    run.weightings[1] = weighting("huge", |_| f32::MAX);
    let mut trainer = run.after(0);
    assert_refused(trainer.step(), "huge's loss or gradient is not finite at step 1");
    assert!(trainer.steps_done() == 0 && bits(&trainer, 0) == bits(&run.after(0), 0));
}

#[test]
fn effective_sample_size_counts_training_frames_only() {
    let mut run = Run::compact(false);
    run.weightings[1] = weighting("half", |row| if row < 11 { 3. } else { 0. });
    assert_eq!(run.after(0).effective_sample_sizes(), [1., 0.5]);
}

#[test]
fn rows_that_are_left_out_change_nothing_whatever_they_hold() {
    for run in [Run::smolvla(), Run::compact(true)] {
        let [sound, glitched, absent] = [None, Some(32767.), Some(f32::NAN)].map(|value| {
            let mut data = TrainingSet { left_out: vec![24, 9, 2, 9, 21], ..data() };
            for (row, value) in data.left_out.clone().into_iter().zip(value.into_iter().cycle()) {
                (data.state.values[3 * row], data.action.values[3 * row + 1]) = (value, value);
            }
            let mut trainer = run.on(data).unwrap();
            let mut rows = Vec::new();
            for _ in 0..4 {
                rows.extend(trainer.next_batch().rows);
                trainer.step().unwrap();
            }
            rows.sort();
            rows.dedup();
            assert_eq!(rows, Vec::from_iter((0..21).filter(|row| ![2, 9].contains(row))));
            (bits(&trainer, 1), trainer.evaluate().unwrap(), trainer.examples.normalizer().unwrap().clone())
        });
        assert!(sound == glitched && sound == absent && sound.1.frames == 7);
    }
}

#[test]
fn holding_still_is_the_state_for_targets_zero_for_moves_and_the_last_action_otherwise() {
    let mut run = Run::compact(false);
    run.set(json!({"chunk_size": 1, "n_action_steps": 1})).unwrap();
    // On a ramp, with one joint. The deviation of 22 evenly spaced values is 6.344 steps.
    let ramp = |start: f32, step: f32| Array2 {
        width: 1,
        values: (0..FRAMES).map(|row| start + step * row as f32).collect(),
    };
    let evaluate = |action, held_out| {
        run.on(TrainingSet { state: ramp(0., 1.), action, held_out, ..data() }).unwrap().evaluate().unwrap()
    };
    for (action, distance) in [(ramp(2., 1.), 2.), (ramp(10.5, -1.), 15.), (ramp(90., -1.), 0.75)] {
        let evaluation = evaluate(action, vec![22..26, 26..30]);
        assert_close(
            &[evaluation.holding_still_error, evaluation.mean_action_error],
            &[distance / 6.344, 15. / 6.344],
            1e-3,
        );
        assert!(!evaluation.on_training_episodes);
    }
    let mut evaluation = evaluate(ramp(2., 1.), vec![]);
    assert!(evaluation.on_training_episodes && evaluation.frames == 22);
    evaluation.errors = vec![0.79 * evaluation.holding_still_error, 0.81 * evaluation.holding_still_error];
    evaluation.shares_in_motion = vec![0.81; 2];
    assert!(evaluation.has_learned(0) && !evaluation.has_learned(1));
    // Pauses hid what the second has learned.
    evaluation.shares_in_motion[1] = 0.79;
    assert!(evaluation.has_learned(1));
}

#[test]
fn no_value_of_any_setting_panics() {
    let odd = json!([0, 1, 3, -1, 1e-3, 1e-300, 1e300, 5000, u64::MAX, i64::MIN, null, ""]);
    for mut run in [Run::smolvla(), Run::pi0(false, 2), Run::compact(true)] {
        let (sound, mut refused) = (run.policy.clone(), 0);
        run.weightings.truncate(1);
        for (name, usual) in &sound.fields {
            // A network of that width is merely slow.
            for value in odd.as_array().unwrap().iter().filter(|value| name != "width" || **value != 5000) {
                run.policy = sound.clone();
                let value = if usual.is_array() { &json!([value, value]) } else { value };
                let trained = run.set(json!({name: value})).and_then(|()| {
                    let mut trainer = run.on(data())?;
                    trainer.step().and_then(|_| trainer.evaluate())
                });
                refused += usize::from(trained.is_err());
            }
        }
        assert!(refused > 100, "{refused}");
    }
    let mut run = Run::compact(false);
    run.set(json!({"width": 8192, "blocks": 64})).unwrap();
    assert_refused(run.on(data()), "over a billion parameters");
}
