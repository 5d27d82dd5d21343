//! Which frames an export keeps, on the toy robot.

mod toy;

use awr_reward::{Assessed, calibrate, trim};
use toy::{HOME, RIG, Take, record, weigh, with_evidence};

/// By episode and take.
fn kept(takes: &[Take]) -> Vec<Vec<Vec<usize>>> {
    let weights = weigh(takes, "calibrated");
    let trimmed = with_evidence(takes, false, |evidence| {
        let progress = calibrate(evidence).unwrap().progress;
        let assessed =
            progress.iter().zip(&weights).map(|(progress, weights)| Assessed { progress, weights });
        trim(evidence, &Vec::from_iter(assessed), |_| |_| true)
    });
    let frames = |take: awr_reward::Take| take.into_iter().flatten().collect();
    trimmed.into_iter().map(|takes| takes.into_iter().map(frames).collect()).collect()
}

#[test]
fn idle_frames_go_but_for_a_final_hold_and_a_wait_that_everyone_makes() {
    for (every, stays) in [(4, 0..6), (1, 25..31)] {
        let takes = record(RIG, 12, |number, take| {
            take.wait(2.0);
            take.pick();
            take.mark(|take| take.wait(if number % every == 0 { 3.0 } else { 0.0 }));
            take.place();
            take.wait(3.0);
        });
        let (frames, take) = (&kept(&takes)[0][0], &takes[0]);
        let waited = frames.iter().filter(|frame| take.marked.contains(frame)).count();
        let held = frames[frames.len() - 1] + 30 - take.len();
        assert!(
            (17..=20).contains(&frames[0]) && (3..8).contains(&held) && stays.contains(&waited),
            "{frames:?}"
        );
    }
}

#[test]
fn a_detour_goes_but_a_return_that_is_part_of_the_task_stays() {
    for (every, goes) in [(4, 0.7..1.2), (1, 0.0..0.1)] {
        let takes = record(RIG, 12, |number, take| {
            take.pick();
            take.go([0.3, 0.6]);
            if number % every == 0 {
                take.mark(|take| [[-0.7, 0.6], [0.3, 0.6]].into_iter().for_each(|to| take.go(to)));
            }
            take.place();
            take.go(HOME);
        });
        let frames = &kept(&takes)[0][0];
        let share = (takes[0].len() - frames.len()) as f32 / takes[0].marked.len() as f32;
        assert!(goes.contains(&share), "{frames:?}");
    }
}

#[test]
fn each_takeover_is_a_take_without_the_policys_frames() {
    let mut takes = record(RIG, 1, |_, take| (0..3).for_each(|_| take.pick()));
    let by_person = [5..12, 32..40];
    takes[0].interventions =
        (0..takes[0].len()).map(|frame| by_person.iter().any(|it| it.contains(&frame))).collect();
    assert_eq!(kept(&takes)[0], by_person.map(Vec::from_iter));
}
