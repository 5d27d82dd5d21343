//! Each weighting, with labels, outside progress and too few episodes.

mod toy;

use awr_reward::{Curve, Demonstration, Evidence, WeightSettings, Weighting, calibrate, weights};
use toy::{RIG, SETTINGS, Take, marked_mean, mean, record, weigh, weigh_with, with_evidence};

/// Every third take pauses.
fn takes(count: usize) -> Vec<Take> {
    record(RIG, count, |number, take| {
        take.pick();
        if number % 3 == 0 {
            take.mark(|take| take.wait(3.0));
        }
        take.place();
    })
}

fn label(takes: &mut [Take], failed: &[usize]) {
    takes.iter_mut().enumerate().for_each(|(number, take)| take.failed = Some(failed.contains(&number)));
}

fn refusal(weighting: &str, evidence: &Evidence, settings: &WeightSettings) -> String {
    format!("{:#}", weights(&[weighting.parse().unwrap()], evidence, settings).err().expect("a refusal"))
}

#[test]
fn names_parse_as_they_print() {
    for weighting in Weighting::ALL {
        assert!(weighting.to_string().parse::<Weighting>().unwrap() == *weighting);
    }
    assert!("awr".parse::<Weighting>().is_err_and(|e| e.to_string().contains("bc, top-awr, calibrated")));
}

#[test]
fn bc_is_exactly_one_and_top_awr_is_the_papers_reward() {
    let takes = takes(2);
    assert!(weigh(&takes, "bc").concat().iter().all(|&weight| weight == 1.0));
    assert!(weigh(&takes, "top-awr").concat().iter().all(|&weight| weight == 2.0));
}

#[test]
fn idle_drops_still_frames_and_top_awr_raw_follows_raw_gains() {
    let mut takes = takes(2);
    let idle = weigh(&takes, "idle");
    assert!(marked_mean(&takes, &idle) < 0.2 && idle[1].iter().all(|&weight| weight == idle[0][0]));
    takes[1].score(-1.0, -6.0);
    let raw = weigh(&takes, "top-awr-raw");
    assert_eq!((raw[0][3], raw[1][3]), (2.0, (-1.0_f32).exp()));
}

#[test]
fn labels_lower_an_episode_in_every_weighting_that_takes_them() {
    let mut takes = takes(10);
    label(&mut takes, &[4]);
    for weighting in ["calibrated", "rabc", "filtered", "shuffled", "clock"] {
        let weights = weigh(&takes, weighting);
        assert!(mean(&weights[4]) < 0.02 && mean(&weights[5]) > 0.8, "{weighting}");
        assert!((mean(&weights.concat()) - 1.0).abs() < 1e-3, "{weighting}");
    }
}

#[test]
fn shuffled_has_the_same_weights_in_other_places() {
    let takes = takes(10);
    let [ours, shuffled] = ["calibrated", "shuffled"].map(|weighting| weigh(&takes, weighting));
    assert!(marked_mean(&takes, &ours) < 0.3 && marked_mean(&takes, &shuffled) > 0.8);
    assert_eq!(shuffled, weigh(&takes, "shuffled"));
    let [ours, shuffled] = [ours, shuffled].map(|weights| {
        let mut sorted = weights.concat();
        sorted.sort_by(f32::total_cmp);
        sorted
    });
    assert!(ours.iter().zip(shuffled).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn curves_count_only_when_the_signal_check_passes_and_never_for_clock() {
    let mut takes = takes(30);
    let by_time = weigh(&takes, "calibrated");
    takes[4].curve =
        Some(Curve::new(vec![0, 10, 35, takes[4].len() - 1], vec![-9.0, -7.0, -7.0, -1.0]).unwrap());
    assert_eq!(weigh(&takes, "calibrated"), by_time);
    assert_eq!(weigh_with(&takes, "clock", true, &SETTINGS), by_time);
    let taught = &weigh_with(&takes, "calibrated", true, &SETTINGS)[4];
    assert!(
        mean(&by_time[4][12..26]) > 0.8 && mean(&taught[12..26]) < 0.3 * mean(&taught[36..]),
        "{taught:?}"
    );
}

#[test]
fn a_task_with_too_few_episodes_says_so_and_does_not_disturb_another() {
    let mut takes = takes(13);
    let alone = with_evidence(&takes[..10], false, |evidence| calibrate(evidence).unwrap());
    for take in &mut takes[10..] {
        take.task = "rare";
        take.curve = Some(Curve::new(vec![0, 20, 30, take.len() - 1], vec![-9.0, -4.0, -7.0, -1.0]).unwrap());
    }
    let [untaught, taught] = [false, true].map(|sees| with_evidence(&takes, sees, |e| calibrate(e).unwrap()));
    assert_eq!(untaught.progress[..10], alone.progress);

    assert!(untaught.notes[0].contains("No model was asked"));
    assert!(untaught.notes[1].contains("\"rare\": it has 3") && untaught.notes[1].contains("equally"));
    let weights = weigh(&takes, "calibrated")[10..].concat();
    assert!(weights.iter().all(|&weight| weight == weights[0]));

    assert!(taught.notes[1].ends_with("the TOPReward curve."));
    assert_eq!(taught.progress[11], takes[11].curve.as_ref().unwrap().frame_progress(takes[11].len()));
    let weights = &weigh_with(&takes, "calibrated", true, &SETTINGS)[11];
    assert!(weights[20] < 0.1 * weights[5], "{weights:?}");
}

#[test]
fn outside_progress_needs_no_annotations_and_may_have_gaps() {
    let mut takes = takes(4);
    takes.iter_mut().for_each(|take| take.curve = None);
    let rising = |take: &Take| -> Vec<f32> {
        let moved = |frame: usize| (0..frame).filter(|earlier| !take.marked.contains(earlier)).count() as f32;
        (0..take.len())
            .map(|frame| if frame % 3 == 1 { f32::NAN } else { moved(frame) / moved(take.len()) })
            .collect()
    };
    let mut progress: Vec<Vec<f32>> = takes.iter().map(rising).collect();
    progress[1].iter_mut().for_each(|value| *value *= 0.4);
    let settings = WeightSettings { progress: Some(&progress), ..SETTINGS };
    let weights = weigh_with(&takes, "calibrated", false, &settings);
    assert!(marked_mean(&takes, &weights) < 0.3 && mean(&weights[1]) < 0.05);
    assert!(marked_mean(&takes, &weigh_with(&takes, "rabc", false, &settings)) < 0.7);

    progress[2].fill(f32::NAN);
    let settings = WeightSettings { progress: Some(&progress), ..SETTINGS };
    assert!(
        with_evidence(&takes, false, |e| refusal("rabc", e, &settings)).contains("no value for episode 2")
    );
}

#[test]
fn a_weighting_that_equals_bc_says_so() {
    let mut takes = takes(3);
    label(&mut takes, &[]);
    let notes = with_evidence(&takes, false, |e| {
        weights(&["bc", "filtered"].map(|name| name.parse().unwrap()), e, &SETTINGS).unwrap().notes
    });
    assert!(notes.len() == 1 && notes[0].contains("`filtered` weights every frame equally"), "{notes:?}");
}

#[test]
fn an_episode_whose_camera_fails_is_not_judged_and_does_not_disturb_the_others() {
    let mut takes = takes(11);
    takes[10].features.fill(0.0);
    let mut episodes: Vec<_> = takes.iter().map(Take::demonstration).collect();
    episodes[10].camera_fails = true;
    let found = calibrate(&Evidence { episodes: &episodes, fps: RIG.fps, sees_task: false }).unwrap();
    let others = with_evidence(&takes[..10], false, |evidence| calibrate(evidence).unwrap());
    assert_eq!((&found.progress[..10], found.judgements[10].unwrap().kept), (&others.progress[..], 1.0));
}

#[test]
fn bad_evidence_is_refused() {
    let mut takes = takes(8);
    let refuse = |weighting, spoil: fn(&mut Demonstration)| {
        let mut episodes: Vec<_> = takes.iter().map(Take::demonstration).collect();
        episodes.iter_mut().for_each(spoil);
        refusal(weighting, &Evidence { episodes: &episodes, fps: RIG.fps, sees_task: false }, &SETTINGS)
    };
    assert!(refuse("top-awr", |episode| episode.curve = None).contains("awr annotate"));
    assert!(refuse("calibrated", |episode| episode.features = &[]).contains("awr annotate"));
    assert!(
        refuse("calibrated", |episode| episode.features = &episode.features[1..]).contains("image features")
    );
    label(&mut takes, &[0, 1, 2, 3, 4, 5, 6, 7]);
    assert!(with_evidence(&takes, false, |e| refusal("filtered", e, &SETTINGS)).contains("a weight of 0"));
}
