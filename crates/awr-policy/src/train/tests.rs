use std::fs;

use anyhow::{Result, ensure};
use awr_core::{
    Array2, Compute, Device, Precision,
    files::{read_json, write_json},
    safetensors::{self, Entry, Reader},
};
use rand::{SeedableRng, rngs::ChaCha8Rng};
use serde_json::json;

use super::{checkpoint::checksum, evaluate::HeldOut, fixtures::*, sampler::BatchSampler, trainer::Trainer};
use crate::{
    architecture::EncoderSpec,
    augment::Transform,
    config::PolicyConfig,
    data::{Frame, TrainingSet},
    folder,
    ops::{Backend, to_vec},
    parameters::{Builder, Init, WEIGHTS},
    policy::{Observation, Policy},
    settings::PolicySettings,
};

fn bits(trainer: &Trainer, weighting: usize) -> Vec<u32> {
    trainer.learners()[weighting].parameters.iter().flat_map(to_vec).map(f32::to_bits).collect()
}

#[track_caller]
fn assert_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert_eq!(got.len(), want.len());
    let distance: f32 = got.iter().zip(want).map(|(got, want)| (got - want).powi(2)).sum();
    let error = (distance / want.iter().map(|want| want * want).sum::<f32>()).sqrt();
    assert!(error < tolerance, "off by {error}");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = format!("{:#}", result.err().expect("an error"));
    assert!(message.contains(words), "{message}");
}

fn first_gradient(run: &Run) -> Vec<f32> {
    run.after(0).next_gradient().unwrap().into_iter().flat_map(|(_, values)| values).collect()
}

fn act(policy: &Policy, row: usize, noise: &[f32]) -> Result<Array2> {
    let (data, features, config) = (data(), features(row), policy.config());
    let environment = data.environment_state.as_ref().filter(|_| config.environment_width.is_some());
    let observation = Observation {
        state: data.state.row(row),
        environment_state: environment.map_or(&[], |table| table.row(row)),
        features: if config.cameras.is_empty() { &[] } else { &features },
        task: &data.tasks[data.task_of_frame[row]],
    };
    policy.act_from(&observation, noise)
}

#[test]
fn weights_of_one_equal_bc_bit_for_bit_whatever_others_train_beside_them() {
    for mut run in Run::each() {
        run.weightings.push(weighting("ones", |_| 1.));
        let together = run.after(4);
        run.weightings.truncate(1);
        let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| run.after(4));
        assert!(bits(&together, 2) == bits(&alone, 0) && bits(&together, 0) == bits(&alone, 0));
        assert!(bits(&together, 1) != bits(&alone, 0));
    }
}

#[test]
fn resumed_equals_uninterrupted_across_an_epoch_edge() {
    for run in Run::each() {
        let file = run.folder.path().join("checkpoint.safetensors");
        run.after(4).save(&file).unwrap();
        let (mut resumed, whole) = (run.after(0), run.after(10));
        resumed.estimate().unwrap();
        resumed.resume(&file).unwrap();
        while resumed.steps_done() < resumed.steps() {
            resumed.step().unwrap();
        }
        assert!(bits(&resumed, 0) == bits(&whole, 0) && bits(&resumed, 1) == bits(&whole, 1));
        assert_eq!(resumed.evaluate().unwrap(), whole.evaluate().unwrap());
    }
}

#[test]
fn augmentation_resumes_exactly_and_spares_held_out_frames() {
    let run = Run::smolvla();
    let file = run.folder.path().join("checkpoint.safetensors");
    let augmented = || {
        let mut data = data();
        data.images.as_mut().unwrap().augmented = true;
        run.on(data).unwrap()
    };
    let (mut whole, mut resumed) = (augmented(), augmented());
    assert_eq!(whole.evaluate().unwrap(), run.after(0).evaluate().unwrap());
    whole.step().unwrap();
    assert!(bits(&whole, 0) != bits(&run.after(1), 0));
    whole.save(&file).unwrap();
    resumed.resume(&file).unwrap();
    assert_eq!(resumed.step().unwrap(), whole.step().unwrap());
    assert_refused(run.after(0).resume(&file), "image_transforms was true and is now false");
}

#[test]
fn a_checkpoint_of_another_run_is_refused_with_the_difference() {
    let mut run = Run::compact(false);
    let file = run.folder.path().join("checkpoint.safetensors");
    run.after(1).save(&file).unwrap();
    let mut edited = data();
    edited.action.values[4] += 1.;
    assert_refused(run.on(edited).unwrap().resume(&file), "states and actions");
    run.weightings[1].weights[3] = 9.;
    assert_refused(run.after(0).resume(&file), "weighted's weights");
    run.train.batch_size = Some(6);
    assert_refused(run.after(0).resume(&file), "batch_size was 5 and is now 6");
    fs::write(&file, &fs::read(&file).unwrap()[..5000]).unwrap();
    assert_refused(run.after(0).resume(&file), "damaged");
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
                    &[run.after(2).step().unwrap().weightings[1].loss],
                    &[step.weightings[1].loss],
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
        let HeldOut { frames, mean_action_error, errors } = run.after(300).evaluate().unwrap().unwrap();
        assert!(frames == 8 && errors[0] < 0.5 * mean_action_error, "{errors:?} against {mean_action_error}");
    }
}

#[test]
fn an_export_acts_as_the_trainer_does() {
    for run in Run::each() {
        let mut trainer = run.after(3);
        let policies = run.folder.path().join("policies");
        run.after(0).export(&policies).unwrap();
        let folders = trainer.export(&policies).unwrap();
        assert_eq!(fs::read_dir(&policies).unwrap().count(), 2);
        let copy = tempfile::tempdir().unwrap();
        let fetch = |name: &str| Ok(fs::copy(folders[1].join(name), copy.path().join(name)).map(drop)?);
        fetch("config.json").and(fetch(WEIGHTS)).and(folder::fetch_statistics(copy.path(), fetch)).unwrap();
        let policy = run.load(copy.path()).unwrap();
        assert_eq!(policy.config().cameras, trainer.config.cameras);

        let (batch, examples) = (trainer.next_batch(), &trainer.examples);
        let (chunks, len) =
            (trainer.sample(&batch.rows, batch.noise.clone()).unwrap().remove(1), examples.chunk_len());
        for ((&row, chunk), noise) in batch.rows.iter().zip(chunks.chunks(len)).zip(batch.noise.chunks(len)) {
            let batched =
                examples.joints.actions(chunk, examples.padded_width, 3, examples.data.state.row(row));
            assert_close(&act(&policy, row, noise).unwrap().values, &batched.values, 1e-5);
        }
        assert_refused(
            policy.act(&Observation { state: &[1.], ..Default::default() }, 0),
            "the policy takes 3",
        );
        assert_refused(
            policy.act(&Observation { state: &[f32::NAN; 3], ..Default::default() }, 0),
            "not finite",
        );
    }
}

#[test]
fn a_constant_joint_is_named_and_its_floor_is_saved() {
    for run in Run::each() {
        let trainer = run.after(0);
        assert!(trainer.notes().iter().any(|note| note.starts_with("state roll hardly moves")));
        let folder = trainer.export(&run.folder.path().join("policies")).unwrap().remove(0);
        let mut one_tick_off = [50., 0., 7.09];
        folder::read_normalizer(&folder, &trainer.config).unwrap().state.normalize(&mut one_tick_off);
        assert!((0.1..1.).contains(&one_tick_off[2]), "{one_tick_off:?}");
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
fn training_from_a_checkpoint_takes_its_weights_and_our_statistics() {
    let mut run = Run::smolvla();
    let base = run.after(2);
    run.start.init = base.export(&run.folder.path().join("policies")).unwrap().pop();
    let mut shifted = data();
    shifted.action.values.iter_mut().for_each(|action| *action += 100.);
    let mut tuned = run.on(shifted).unwrap();
    assert!(bits(&tuned, 0) == bits(&base, 1));

    tuned.step().unwrap();
    let (init, untuned) = (run.start.init.clone().unwrap(), run.folder.path().join("untuned"));
    assert!(!base.export_start(&untuned).unwrap() && tuned.export_start(&untuned).unwrap());
    let [before, after] =
        [&init, &untuned].map(|folder| act(&run.load(folder).unwrap(), 0, &[0.5; 16]).unwrap());
    assert_close(&after.values, &before.values.iter().map(|action| action + 100.).collect::<Vec<_>>(), 1e-5);

    let shaped = run.policy.clone();
    let faster = PolicySettings::new(" SmolVLA", &json!({"optimizer_lr": 1, "chunk_size": 60})).unwrap();
    assert!(faster.has_default_architecture() && !shaped.has_default_architecture());
    run.set(json!({"num_vlm_layers": 16})).unwrap();
    assert_eq!(run.policy.with_architecture_of(&init).unwrap(), shaped);
    run.set(json!({"max_period": 9})).unwrap();
    run.policy = run.policy.with_architecture_of(&init).unwrap();
    assert_refused(run.on(data()), "max_period is 9.0, but");
}

#[test]
fn pi0_changes_what_its_settings_train_and_exports_no_adapter() {
    let language = "model.paligemma_with_expert.paligemma.model.language_model.layers.0";
    for (run, matrices, norms) in [
        (Run::pi0(true, 0), false, false),
        (Run::pi0(false, 2), true, false),
        (Run::pi0(false, 0), true, true),
    ] {
        let [before, after] = [0, 2].map(|steps| {
            let folders = run.after(steps).export(&run.folder.path().join(steps.to_string())).unwrap();
            assert_eq!(PolicyConfig::read(&folders[0]).unwrap().settings.tokenizer(), run.policy.tokenizer());
            Reader::open(&[folders[0].join(WEIGHTS)]).unwrap()
        });
        let changed = |name: &str| {
            before.get(name).unwrap().values().unwrap() != after.get(name).unwrap().values().unwrap()
        };
        assert!(changed("model.paligemma_with_expert.gemma_expert.model.layers.2.mlp.up_proj.weight"));
        assert_eq!(changed(&format!("{language}.mlp.up_proj.weight")), matrices);
        assert_eq!(changed(&format!("{language}.input_layernorm.weight")), norms);
        assert!(after.names().iter().all(|name| name.starts_with("model.") && !name.contains("lora")));
    }
    assert_refused(Run::pi0(true, 0).set(json!({"lora_rank": 2})), "train_expert_only");
    assert_refused(Run { start: Default::default(), ..Run::pi0(true, 0) }.on(data()), "needs a checkpoint");
}

#[test]
fn pi0_is_read_in_either_spelling_and_written_in_the_new_one() {
    let run = Run::pi0(true, 0);
    let export = run.after(0).export(&run.folder.path().join("policies")).unwrap().remove(0);
    let old = ["paligemma_with_expert.paligemma.model", "vision_tower.vision_model"];
    let new = ["model.paligemma_with_expert.paligemma.model", "vision_tower"];
    for (folder, [outer, inner]) in [(run.folder.path(), old), (&export, new)] {
        let Ok(Some(EncoderSpec::PaliGemma { tower, projector, .. })) =
            run.policy.image_encoder(Some(folder))
        else {
            panic!("no tower in {folder:?}")
        };
        assert_eq!(
            [tower, projector],
            [inner, "multi_modal_projector.linear"].map(|it| format!("{outer}.{it}"))
        );
    }
    // LeRobot 0.7 saves a copy of the tokenizer, and names that in the processors.
    let file = export.join("policy_preprocessor.json");
    let mut pipeline: serde_json::Value = read_json(&file).unwrap();
    pipeline["steps"][3]["config"]["tokenizer_name"] = "tokenizer".into();
    pipeline["steps"][3]["artifacts"] = json!({"tokenizer_name": "tokenizer"});
    write_json(&file, &pipeline).unwrap();
    assert_eq!(PolicyConfig::read(&export).unwrap().settings.tokenizer(), run.policy.tokenizer());
}

/// A stored run goes on only if these never change. They are what version 0.1.0 gave, with rand 0.9.
#[test]
fn a_seed_gives_the_same_start_batches_and_augmentation_in_every_release() {
    let mut builder = Builder::for_training(&Backend::cpu(Precision::F32), None, 7);
    for init in [Init::Normal(0.02), Init::FanIn(70)] {
        builder.parameter("", &[300, 70], init).unwrap();
    }
    assert_eq!(checksum(builder.finish().unwrap().1.iter().map(to_vec)), 1128232123);
    // This batch straddles two epochs.
    let batch = BatchSampler::new(Frame::all(&[0..600, 1000..1403]), 1600, 7).at(200, 5);
    assert_eq!(batch.rows, [256, 1008, 281, 324, 1040]);
    assert_eq!([checksum([batch.times]), checksum([batch.noise])], [3128641030, 1498744747]);
    let draw = |seed, width, height| Transform::draw(&mut ChaCha8Rng::seed_from_u64(seed), width, height);
    let [own, many] = [
        serde_json::to_string(&draw(batch.seeds[4], 64, 48)).unwrap(),
        serde_json::to_string(&Vec::from_iter((0..100).map(|seed| draw(seed, 640, 480)))).unwrap(),
    ];
    assert_eq!(own, r#"[{"brightness":1.1666},{"contrast":0.8453742},{"hue":-0.025380183}]"#);
    assert_eq!(crc32fast::hash(many.as_bytes()), 1084039625);
}

#[test]
fn a_missing_spare_or_misshapen_tensor_is_refused() {
    let run = Run::smolvla();
    let folder = run.after(0).export(&run.folder.path().join("policies")).unwrap().remove(0);
    let file = Reader::open(&[folder.join(WEIGHTS)]).unwrap();
    let load_with = |removed: &str, added: Option<&str>| {
        let kept = file.names().into_iter().filter(|name| *name != removed);
        let kept = kept.map(|name| (name.to_owned(), file.get(name).unwrap().copy().unwrap()));
        let added = added.map(|name| (name.to_owned(), Entry::new(&[1], || vec![0.])));
        safetensors::write(&folder.join(WEIGHTS), kept.chain(added), ("format", "pt".into())).unwrap();
        run.load(&folder)
    };
    for name in ["model.state_proj.bias", "model.vlm_with_expert.vlm.model.vision_model.post_layernorm.bias"]
    {
        assert_refused(load_with(name, None), &format!("lacks the tensor {name}"));
        assert_refused(load_with(name, Some(name)), "has shape [1]");
    }
    assert_refused(load_with("", Some("model.extra")), "such as model.extra");
    load_with("", None).unwrap();

    let mut config: serde_json::Value = read_json(&folder.join("config.json")).unwrap();
    config["add_image_special_tokens"] = true.into();
    write_json(&folder.join("config.json"), &config).unwrap();
    assert_refused(run.load(&folder), "add_image_special_tokens is true");
}

#[test]
fn bad_weights_data_and_settings_are_refused() {
    let mut run = Run::smolvla();
    let mut broken = data();
    broken.state.values[13] = f32::NAN;
    assert_refused(run.on(broken), "the state of frame 4 is NaN");
    assert_refused(run.on(TrainingSet { images: None, ..data() }), "needs a camera");
    assert_refused(run.on(TrainingSet { tasks: vec![vec![10]; 2], ..data() }).unwrap().step(), "token 10");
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
