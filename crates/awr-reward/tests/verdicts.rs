//! Which endings are called failed, on what evidence, each on the toy robot.

mod toy;

use awr_reward::{Verdict, View, calibrate};
use toy::{GOAL, HOME, RIG, Take, mean, record, weigh, with_evidence};

const ODD: [usize; 6] = [2, 7, 12, 17, 22, 27];

/// The odd takes leave the block far from where the others do.
fn takes() -> Vec<Take> {
    record(RIG, 30, |number, take| {
        take.pick();
        take.dip(if ODD.contains(&number) { GOAL - 1.2 } else { GOAL }, 1.0);
        take.go(HOME);
    })
}

fn with(verdict: Verdict, takes: &[Take]) -> Vec<usize> {
    let judgements = with_evidence(takes, false, |evidence| calibrate(evidence).unwrap().judgements);
    (0..takes.len()).filter(|&i| judgements[i].is_some_and(|it| it.verdict == verdict)).collect()
}

#[test]
fn two_witnesses_make_a_failure_even_after_the_return_home() {
    let mut takes = takes();
    takes.iter_mut().enumerate().for_each(|(number, take)| take.ask(!ODD.contains(&number)));
    assert_eq!(with(Verdict::Failed, &takes), ODD);
    let progress = with_evidence(&takes, false, |evidence| calibrate(evidence).unwrap().progress);
    for (number, (weights, progress)) in weigh(&takes, "calibrated").iter().zip(progress).enumerate() {
        let (weight, end) = (mean(weights), progress[progress.len() - 1]);
        assert!(
            if ODD.contains(&number) { weight < 0.1 && end < 0.6 } else { weight > 0.9 && end > 0.8 },
            "{number}: {weight} {end}"
        );
    }
}

#[test]
fn endings_are_judged_through_the_camera_that_shows_them_best_where_it_works() {
    let mut takes = takes();
    for (number, take) in takes.iter_mut().enumerate() {
        take.ask(!ODD.contains(&number));
        let clutter =
            (0..take.features.len()).map(|at| ((at % 24 * 31 + number * 17) as f32).sin()).collect();
        let features = std::mem::replace(&mut take.features, clutter);
        take.other_views = vec![View { features, camera_fails: false }];
    }
    assert_eq!(with(Verdict::Failed, &takes), ODD);
    takes[ODD[0]].other_views[0].camera_fails = true;
    assert_eq!(with(Verdict::Failed, &takes), ODD[1..]);
}

#[test]
fn an_unusual_ending_that_the_model_sees_done_keeps_all_its_weight() {
    let mut takes = takes();
    takes.iter_mut().for_each(|take| take.ask(true));
    assert_eq!(with(Verdict::Failed, &takes), [0; 0]);
    assert!(weigh(&takes, "calibrated").iter().all(|weights| mean(weights) > 0.7));
}

#[test]
fn one_witness_is_only_unsure_and_a_model_that_cannot_tell_ends_from_starts_is_none() {
    let mut takes = takes();
    let alone = weigh(&takes, "calibrated");
    assert_eq!((with(Verdict::Failed, &takes), with(Verdict::Unsure, &takes)), (vec![], ODD.into()));
    assert!(alone.iter().all(|weights| mean(weights) > 0.4));
    takes.iter_mut().for_each(|take| take.ask(false));
    assert_eq!(weigh(&takes, "calibrated"), alone);
}

#[test]
fn the_model_is_believed_though_nearly_half_have_failed() {
    let mut takes = record(RIG, 20, |number, take| {
        take.pick();
        take.dip(if number < 9 { GOAL - 1.2 - 0.1 * number as f32 } else { GOAL }, 1.0);
    });
    takes.iter_mut().enumerate().for_each(|(number, take)| take.ask(number >= 9));
    assert_eq!(with(Verdict::Succeeded, &takes), Vec::from_iter(9..20));
}

#[test]
fn a_few_labels_settle_the_endings_that_are_like_them() {
    let mut takes = takes();
    ODD[..2].iter().for_each(|&number| takes[number].failed = Some(true));
    assert_eq!(with(Verdict::Failed, &takes), ODD);
    ODD[..2].iter().for_each(|&number| takes[number].failed = Some(false));
    assert_eq!(with(Verdict::Failed, &takes), [0; 0]);
}

#[test]
fn what_happens_to_the_scene_after_the_arm_stops_does_not_count() {
    let mut takes = record(RIG, 20, |number, take| {
        take.pick();
        take.place();
        take.wait(1.0);
        if number % 4 == 0 {
            take.block = [-0.5, 0.0];
        }
        take.wait(2.0);
    });
    // A hand fills the last frames.
    let hand = takes[1].features.len() - 3 * 24;
    takes[1].features[hand..].fill(3.0);
    assert_eq!(with(Verdict::Succeeded, &takes).len(), 20);
    let frames = awr_reward::ending_frames(&takes[0].demonstration(), RIG.fps);
    assert!(
        matches!(frames[..], [0, stop, last] if last - stop > 20 && last + 1 == takes[0].len()),
        "{frames:?}"
    );
}

#[test]
fn corrections_get_no_verdict_and_change_no_other() {
    let mut takes = takes();
    let before = with_evidence(&takes, false, |evidence| calibrate(evidence).unwrap().judgements);
    let mut corrections = record(RIG, 2, |_, take| (0..3).for_each(|_| take.pick()));
    corrections[0].interventions = vec![true; corrections[0].len()];
    corrections[1].interventions = (0..corrections[1].len()).map(|frame| (30..40).contains(&frame)).collect();
    takes.extend(corrections);
    let after = with_evidence(&takes, false, |evidence| calibrate(evidence).unwrap().judgements);
    assert_eq!(after, [before, vec![None; 2]].concat());

    let weights = weigh(&takes, "calibrated");
    let full = weights[..30].concat().into_iter().fold(0.0, f32::max);
    assert!(weights[30].iter().chain(&weights[31][30..40]).all(|&weight| weight == full));
    assert!(mean(&weights[31][15..30]) < 0.02 * full && mean(&weights[31][..8]) > 0.3 * full);
}
