//! What real recordings have, each on the toy robot.

mod toy;

use awr_reward::{Calibration, calibrate};
use awr_stats::{effective_sample_size, spearman};
use toy::{GOAL, HOME, RIG, Rig, Take, marked_mean, mean, record, weigh, with_evidence};

const RIGS: [Rig; 3] = [RIG, Rig { fps: 30.0, ..RIG }, Rig { wrist_camera: true, ..RIG }];

fn calibrated(takes: &[Take]) -> Calibration {
    with_evidence(takes, false, |evidence| calibrate(evidence).unwrap())
}

/// The calibrated weight of a stretch that every third take has between picking and placing.
fn weight_of_detour(rig: Rig, detour: fn(&mut Take)) -> f32 {
    let takes = record(rig, 12, |number, take| {
        take.pick();
        take.go([0.3, 0.6]);
        if number % 3 == 0 {
            detour(take);
        }
        take.place();
    });
    marked_mean(&takes, &weigh(&takes, "calibrated"))
}

#[test]
fn a_pause_is_lowered() {
    for rig in RIGS {
        let weight = weight_of_detour(rig, |take| take.mark(|take| take.wait(3.0)));
        assert!(weight < 0.3, "{weight}");
    }
}

#[test]
fn going_backward_is_lowered() {
    for rig in RIGS {
        let weight = weight_of_detour(rig, |take| take.mark(|take| take.go([-0.7, 0.6])));
        assert!(weight < 0.5, "{weight}");
    }
}

#[test]
fn a_missed_grasp_is_lowered_and_the_retry_is_not() {
    for rig in RIGS {
        let takes = record(rig, 16, |number, take| {
            if number % 2 == 0 {
                take.go([take.block[0] + 0.15, 0.6]);
                take.mark(|take| take.dip(take.block[0] + 0.15, 0.0));
                take.jaw(1.0);
            }
            take.pick();
            take.place();
        });
        let weights = weigh(&takes, "calibrated");
        let second = rig.fps as usize;
        let (miss, retry) =
            (marked_mean(&takes, &weights), &weights[0][takes[0].marked.end + second..][..second]);
        assert!(miss < 0.3 && mean(retry) > 1.0, "{miss}, {retry:?}");
    }
}

#[test]
fn a_drop_is_lowered_though_it_looks_like_the_release() {
    for rig in RIGS {
        let takes = record(rig, 16, |number, take| {
            take.pick();
            if number % 4 == 0 {
                take.go([0.7, 0.3]);
                take.mark(|take| take.jaw(1.0));
                take.block = [0.75, 0.0];
                take.pick();
            }
            take.place();
        });
        let weight = marked_mean(&takes, &weigh(&takes, "calibrated"));
        assert!(weight < 0.3, "{weight}");
    }
}

#[test]
fn a_quick_retry_does_not_become_part_of_the_task() {
    // Those who miss make the time up, so that they are among the quickest.
    let takes = record(RIG, 20, |number, take| {
        if number % 2 == 0 {
            take.go([take.block[0] + 0.15, 0.0]);
            take.mark(|take| take.jaw(0.0));
            take.jaw(1.0);
            take.go([take.block[0], 0.0]);
            take.jaw(0.0);
        } else {
            take.pick();
        }
        take.go([take.block[0], 0.6]);
        take.place();
    });
    let weight = marked_mean(&takes, &weigh(&takes, "calibrated"));
    assert!(weight < 0.5, "{weight}");
}

#[test]
fn a_lead_in_is_flat_and_lowered_but_a_final_hold_is_learned() {
    for rig in RIGS {
        let takes = record(rig, 10, |_, take| {
            take.mark(|take| take.wait(4.0));
            take.pick();
            take.place();
            take.wait(3.0);
        });
        let second = rig.fps as usize;
        for (weights, progress) in weigh(&takes, "calibrated").iter().zip(calibrated(&takes).progress) {
            assert_eq!(progress[0], progress[3 * second]);
            assert!(weights[..3 * second].iter().all(|&weight| weight < 0.2), "{weights:?}");
            assert!(weights[4 * second] > 1.0, "setting off: {weights:?}");
            assert!(weights[weights.len() - 2 * second..].iter().all(|&weight| weight > 0.5), "{weights:?}");
        }
    }
}

#[test]
fn a_wait_that_every_take_makes_is_kept() {
    let takes = record(RIG, 10, |_, take| {
        take.pick();
        take.mark(|take| take.wait(2.0));
        take.place();
    });
    let weight = marked_mean(&takes, &weigh(&takes, "calibrated"));
    assert!(weight > 0.8, "{weight}");
}

#[test]
fn a_motion_that_retraces_itself_still_gains() {
    // The second half shows the first half's frames in reverse.
    for rig in RIGS {
        let takes = record(rig, 12, |_, take| {
            take.pick();
            take.go([take.block[0], 1.5]);
            take.mark(|take| {
                take.dip(take.block[0], 1.0);
                take.go(HOME);
            });
        });
        let calibration = calibrated(&takes);
        for progress in &calibration.progress {
            let time: Vec<f32> = (0..progress.len()).map(|frame| frame as f32).collect();
            assert!(spearman(progress, &time).unwrap() > 0.95, "{progress:?}");
        }
        assert!(calibration.listed.is_empty(), "{:?}", calibration.judgements);
        let weight = marked_mean(&takes, &weigh(&takes, "calibrated"));
        assert!(weight > 0.8, "{weight}");
    }
}

#[test]
fn slow_careful_motion_is_no_pause() {
    for rig in RIGS {
        let takes = record(rig, 12, |number, take| {
            take.pick();
            take.go([GOAL, 0.6]);
            match number % 3 {
                0 => take.mark(|take| take.glide([GOAL, 0.0], 0.0, 5.0)),
                _ => take.go([GOAL, 0.0]),
            }
            take.jaw(1.0);
            take.go([GOAL, 0.6]);
        });
        for weighting in ["calibrated", "idle"] {
            let weight = marked_mean(&takes, &weigh(&takes, weighting));
            assert!(weight > 0.8, "{weighting}: {weight}");
        }
    }
}

#[test]
fn a_second_way_to_do_the_task_keeps_its_weight() {
    for rig in RIGS {
        let takes = record(rig, 24, |number, take| {
            take.pick();
            match number % 3 {
                0 => take.mark(|take| [[0.2, 1.3], [GOAL, 0.6]].into_iter().for_each(|to| take.go(to))),
                _ => take.go([0.2, 0.3]),
            }
            take.place();
        });
        let weight = marked_mean(&takes, &weigh(&takes, "calibrated"));
        assert!(weight > 0.7 && calibrated(&takes).listed.is_empty(), "{weight}");
    }
}

#[test]
fn clean_takes_keep_nearly_equal_weights() {
    let takes = record(RIG, 30, |_, take| {
        take.pick();
        take.place();
    });
    let share = effective_sample_size(&weigh(&takes, "calibrated").concat());
    assert!(share > 0.9, "{share}");
}

#[test]
fn odd_takes_get_finite_weights() {
    let mixed = record(RIG, 10, |number, take| match number {
        0 => take.wait(0.1),
        1 => take.wait(5.0),
        2 => (0..60).for_each(|_| take.place()),
        _ => take.pick(),
    });
    for takes in [mixed, record(RIG, 9, |_, take| take.wait(0.1)), record(RIG, 9, |_, take| take.wait(2.0))] {
        let calibration = calibrated(&takes);
        assert!(calibration.progress.concat().iter().all(|progress| (0.0..=1.0).contains(progress)));
        assert!(calibration.judgements.iter().all(|it| (0.0..=1.0).contains(&it.unwrap().outcome)));
        assert!((mean(&weigh(&takes, "calibrated").concat()) - 1.0).abs() < 1e-3);
    }
}
