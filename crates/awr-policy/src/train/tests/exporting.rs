use std::{fs, path::Path};

use anyhow::Result;
use awr_core::{
    Array2,
    files::{read_json, write_json},
    safetensors::{self, Entry, Reader},
};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::{
    architecture::EncoderSpec,
    config::PolicyConfig,
    folder,
    parameters::WEIGHTS,
    policy::{Observation, Policy},
    settings::PolicySettings,
};

fn edit(file: &Path, change: impl FnOnce(&mut Value)) {
    let mut value = read_json(file).unwrap();
    change(&mut value);
    write_json(file, &value).unwrap();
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
fn an_export_acts_as_the_trainer_does() {
    for run in Run::each() {
        let mut trainer = run.after(3);
        let export = run.export(0);
        trainer.export(1, &export).unwrap();
        let mut beside = fs::read_dir(run.folder.path()).unwrap().map(|entry| entry.unwrap().file_name());
        assert!(!beside.any(|name| name.as_encoded_bytes().starts_with(b".")));
        let copy = tempfile::tempdir().unwrap();
        let fetch = |name: &str| Ok(fs::copy(export.join(name), copy.path().join(name)).map(drop)?);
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
        let folder = run.export(0);
        let mut one_tick_off = [50., 0., 7.09];
        folder::read_normalizer(&folder, &mut trainer.config.clone())
            .unwrap()
            .state
            .normalize(&mut one_tick_off);
        assert!((0.1..1.).contains(&one_tick_off[2]), "{one_tick_off:?}");
    }
}

#[test]
fn training_from_a_checkpoint_takes_its_weights_and_our_statistics() {
    let mut run = Run::smolvla();
    let base = run.after(2);
    run.start.init = Some(run.export(2));
    let mut shifted = data();
    shifted.action.values.iter_mut().for_each(|action| *action += 100.);
    let mut tuned = run.on(shifted).unwrap();
    assert!(bits(&tuned, 0) == bits(&base, 0));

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
    assert_eq!(run.policy.with_architecture_of(&init).unwrap().fields, shaped.fields);
    run.set(json!({"max_period": 9})).unwrap();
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
            let folder = run.export(steps);
            assert_eq!(PolicyConfig::read(&folder).unwrap().settings.tokenizer(), run.policy.tokenizer());
            Reader::open(&[folder.join(WEIGHTS)]).unwrap()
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
    let export = run.export(0);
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
    edit(&export.join("policy_preprocessor.json"), |pipeline| {
        pipeline["steps"][3]["config"]["tokenizer_name"] = "tokenizer".into();
        pipeline["steps"][3]["artifacts"] = json!({"tokenizer_name": "tokenizer"});
    });
    assert_eq!(PolicyConfig::read(&export).unwrap().settings.tokenizer(), run.policy.tokenizer());
}

#[test]
fn a_missing_spare_or_misshapen_tensor_is_refused() {
    let run = Run::smolvla();
    let folder = run.export(0);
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

    edit(&folder.join("config.json"), |config| config["add_image_special_tokens"] = true.into());
    assert_refused(run.load(&folder), "add_image_special_tokens is true");
}

#[test]
fn every_policy_keeps_the_ranges_of_its_training_frames() {
    let data = data();
    for run in [Run::smolvla(), Run::compact(false)] {
        let limits = run.load(&run.export(0)).unwrap().limits();
        for (ranges, table) in [(&limits.state, &data.state), (&limits.action, &data.action)] {
            let column = || table.column(1).take(22);
            assert_eq!(ranges[1], [column().fold(0., f32::min), column().fold(0., f32::max)]);
            assert_eq!(ranges[2], [7., 7.]);
        }
        assert_eq!(limits.environment, vec![[0., 1.]; run.policy.uses_environment_state().into()]);
    }
    // The first release stored none. Its joints moved by about 20 degrees either way from these means.
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/training-1/policies/bc");
    let limits = Run::compact(false).load(&stored).unwrap().limits();
    limits.check(&[21., -5., 20., 75., 0., 19.], &[]).unwrap();
    assert_refused(limits.check(&[2048.; 6], &[]), "value 0 of the state is 2048.0, far outside");
    assert_eq!(limits.action[..4], limits.state[..4]);
}

#[test]
fn a_processor_step_is_done_or_refused_and_never_skipped() {
    let run = Run::pi0(true, 0);
    let with = |pipeline: &str, change: &dyn Fn(&mut Vec<Value>)| {
        let folder = run.export(0);
        edit(&folder.join(format!("policy_{pipeline}processor.json")), |it| {
            change(it["steps"].as_array_mut().unwrap())
        });
        run.load(&folder)
    };
    for pipeline in ["pre", "post"] {
        let affine = json!({"registry_name": "joint_affine_processor", "config": {"scales": [2]}});
        assert_refused(
            with(pipeline, &|steps| steps.push(affine.clone())),
            "cannot run the joint_affine_processor",
        );
        assert_refused(
            with(pipeline, &|steps| steps.push(json!({"class": "mine.Step"}))),
            "cannot run the mine.Step",
        );
        assert_refused(with(pipeline, &|steps| steps.extend(steps.clone())), "cannot run the");
    }
    assert_refused(with("pre", &|steps| steps[5]["config"]["enabled"] = true.into()), "enabled is true");
    assert_refused(
        with("post", &|steps| steps[0]["config"]["norm_map"]["ACTION"] = "MIN_MAX".into()),
        "norm_map is",
    );
    let renaming = |map: Value| with("pre", &|steps| steps[0]["config"]["rename_map"] = map.clone());
    assert_refused(renaming(json!({"joints": "observation.state"})), "takes the state from joints");
    let policy = renaming(json!({"top": "observation.images.front"})).unwrap();
    assert_eq!(
        Vec::from_iter(policy.config().cameras.iter().map(|it| &it.name)),
        ["observation.images.wrist", "top"]
    );
}
