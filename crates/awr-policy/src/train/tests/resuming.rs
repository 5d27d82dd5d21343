use std::{fs, path::Path};

use awr_core::{Array2, Precision};
use rand::{SeedableRng, rngs::ChaCha8Rng};
use serde_json::json;

use super::fixtures::*;
use crate::{
    augment::Transform,
    data::{Frame, TrainingSet},
    ops::{Backend, to_vec},
    parameters::{Builder, Init},
    settings::PolicySettings,
    train::{
        record::{
            Resumed::{self, *},
            checksum,
        },
        sampler::BatchSampler,
        trainer::Trainer,
    },
};

fn resumed(run: &Run, data: TrainingSet) -> (Trainer, Vec<Resumed>) {
    let mut trainer = run.on(data).unwrap();
    let outcomes = trainer.resume(&run.checkpoint()).unwrap();
    (trainer, outcomes)
}

fn finish(trainer: &mut Trainer) {
    while trainer.steps_done() < trainer.steps() {
        trainer.step().unwrap();
    }
}

#[test]
fn resumed_equals_uninterrupted_across_an_epoch_edge() {
    for run in Run::each() {
        let file = run.checkpoint();
        run.after(4).save(&file).unwrap();
        let (mut resumed, whole) = (run.after(0), run.after(10));
        resumed.estimate().unwrap();
        resumed.resume(&file).unwrap();
        finish(&mut resumed);
        assert!(bits(&resumed, 0) == bits(&whole, 0) && bits(&resumed, 1) == bits(&whole, 1));
        assert_eq!(resumed.evaluate().unwrap(), whole.evaluate().unwrap());
    }
}

#[test]
fn augmentation_resumes_exactly_and_spares_held_out_frames() {
    let run = Run::smolvla();
    let file = run.checkpoint();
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
    assert_eq!(
        run.after(0).resume(&file).unwrap()[0],
        SettingsDiffer("image_transforms was true and is now false".into())
    );
}

/// A stored run goes on only if these never change. They are what version 0.1.0 gave, with rand 0.9.
#[test]
fn a_seed_gives_the_same_start_batches_and_augmentation_in_every_release() {
    let mut builder = Builder::new(&Backend::cpu(Precision::F32), None, Some(7));
    for init in [Init::Normal(0.02), Init::FanIn(70)] {
        builder.parameter("", &[300, 70], init).unwrap();
    }
    assert_eq!(checksum(builder.finish().unwrap().1.iter().map(to_vec)), 1128232123);
    // This batch straddles two epochs.
    let batch = BatchSampler::new(Frame::all(&[0..600, 1000..1403], &[]), 1600, 1, 7).at(200, 5);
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
fn weightings_that_stopped_at_different_steps_each_end_as_if_uninterrupted() {
    for mut run in [Run::compact(true), Run::each().pop().unwrap()] {
        run.weightings.push(weighting("late", |row| (row % 2) as f32));
        let (all, whole) = (run.weightings.clone(), run.after(10));
        for (alone, steps) in [(0, 7), (1, 3)] {
            run.weightings = vec![all[alone].clone()];
            run.after(steps).save(&run.checkpoint()).unwrap();
        }
        run.weightings = all;
        let (mut trainer, outcomes) = resumed(&run, data());
        assert_eq!(outcomes, [After(7), After(3), New]);
        trainer.estimate().unwrap();
        let stepped = trainer.step().unwrap().weightings;
        assert_eq!(Vec::from_iter(stepped.iter().map(Option::is_some)), [false, false, true]);
        finish(&mut trainer);
        for i in 0..3 {
            assert_same(&run, &bits(&trainer, i), &bits(&whole, i));
            assert_eq!(trainer.steps_done_by(i), 10);
        }
    }
}

#[test]
fn a_change_is_named_and_told_apart_as_one_of_data_or_of_settings() {
    let mut run = Run::compact(true);
    assert_eq!(resumed(&run, data()).1, [New, New]);
    run.after(1).save(&run.checkpoint()).unwrap();
    let edits: [(fn(&mut TrainingSet), _); 6] = [
        (|data| data.episodes.push(22..26), "it was trained on 2 episodes, and there are now 3"),
        (|data| data.tasks[0].push(1), "the episodes or their tasks have changed"),
        (|data| data.action.values[4] += 1., "the recorded states or actions have changed"),
        (|data| data.images.as_mut().unwrap().source.push('x'), "the videos have changed"),
        (|data| data.images.as_mut().unwrap().cameras[0].width = 9, "the pictures' size has changed"),
        (|data| data.left_out.push(5), "other frames are left out"),
    ];
    for (edit, change) in edits {
        let mut data = data();
        edit(&mut data);
        assert_eq!(resumed(&run, data).1[0], DataDiffers(change.into()));
    }
    run.weightings[1].weights[3] = 9.;
    let (trainer, outcomes) = resumed(&run, data());
    assert_eq!(outcomes, [After(1), DataDiffers("the frames' weights have changed".into())]);
    assert!(trainer.steps_done() == 0 && bits(&trainer, 1) == bits(&run.after(0), 1));

    (run.train.seed, run.train.steps) = (1, Some(9));
    let (trainer, outcomes) = resumed(&run, data());
    let change = "seed was 0 and is now 1; steps was 10 and is now 9, and can only grow";
    assert_eq!(outcomes[1], SettingsDiffer(change.into()));
    let fewer = TrainingSet { episodes: vec![0..2, 2..12], ..data() };
    assert_eq!(resumed(&run, fewer).1[0], SettingsDiffer("seed was 0 and is now 1".into()));
    // What has not been trained again is not replaced.
    let before = fs::read(run.checkpoint()).unwrap();
    trainer.save(&run.checkpoint()).unwrap();
    (run.train.seed, run.train.steps) = (0, Some(10));
    assert_eq!(resumed(&run, data()).1[0], After(1));

    fs::write(run.checkpoint(), &before[..5000]).unwrap();
    assert_refused(run.after(0).resume(&run.checkpoint()), "damaged");
    assert_refused(run.after(1).save(&run.checkpoint()), "damaged");
}

#[test]
fn more_steps_continue_on_the_longer_schedule() {
    let mut run = Run::compact(false);
    let short = run.after(10);
    short.save(&run.checkpoint()).unwrap();
    run.train.steps = Some(20);
    let (mut trainer, outcomes) = resumed(&run, data());
    assert!(outcomes == [After(10), After(10)] && bits(&trainer, 1) == bits(&short, 1));
    assert_eq!(trainer.step().unwrap().learning_rate, run.after(10).step().unwrap().learning_rate);
}

#[test]
fn weights_from_the_same_source_resume_as_they_were_stored() {
    let mut run = Run::compact(false);
    run.weightings[1].source = "labels".into();
    let whole = run.after(10);
    run.after(4).save(&run.checkpoint()).unwrap();
    run.weightings[1].source = "other labels, to the same effect".into();
    assert_eq!(resumed(&run, data()).1[1], After(4));
    run.weightings[1].weights.iter_mut().for_each(|weight| *weight *= 1.001);
    assert!(matches!(resumed(&run, data()).1[1], DataDiffers(_)));
    run.weightings[1].source = "labels".into();
    let (mut trainer, _) = resumed(&run, data());
    finish(&mut trainer);
    assert!(bits(&trainer, 1) == bits(&whole, 1) && trainer.weightings()[1].weights[1] == 1.);
}

#[test]
fn a_start_is_known_by_its_parameters_wherever_it_lies() {
    let mut run = Run::smolvla();
    let [first, second] = [1, 2].map(|steps| run.export(steps));
    run.start.init = Some(first.clone());
    run.after(1).save(&run.checkpoint()).unwrap();
    run.start.init = Some(second);
    assert_eq!(resumed(&run, data()).1[0], SettingsDiffer("it started from another policy or model".into()));
    run.start.init = Some(run.folder.path().join("moved"));
    fs::rename(first, run.folder.path().join("moved")).unwrap();
    run.set(json!({"vlm_model_name": "a/copy"})).unwrap();
    assert_eq!(resumed(&run, data()).1[0], After(1));
}

/// The command's tests resume these with the data that they were trained on.
#[test]
fn stored_checkpoints_keep_their_weightings_when_saved_again() {
    for format in [1, 2] {
        let mut run = Run::compact(false);
        let stored = format!("../../tests/data/training-{format}/checkpoint.safetensors");
        fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join(stored), run.checkpoint()).unwrap();
        run.policy = PolicySettings::new("compact", &json!({"width": 8, "blocks": 1})).unwrap();
        (run.train.steps, run.train.batch_size) = (Some(20), Some(16));
        let table = |width| Array2 { width, values: (0..FRAMES * width).map(|i| i as f32).collect() };
        let data = || TrainingSet {
            state: table(6),
            action: table(6),
            environment_state: Some(table(10)),
            ..data()
        };

        run.weightings = vec![weighting("new", |_| 1.)];
        let (mut trainer, _) = resumed(&run, data());
        trainer.step().unwrap();
        trainer.save(&run.checkpoint()).unwrap();
        run.weightings.push(weighting("bc", |_| 1.));
        let change = "the episodes or their tasks have changed";
        assert_eq!(resumed(&run, data()).1, [After(1), DataDiffers(change.into())]);
    }
}
