//! Which frames an export keeps, on the toy robot.

mod toy;

use awr_reward::{calibrate, trim};
use toy::{RIG, Take, record, with_evidence};

/// By episode and take.
fn kept(takes: &[Take]) -> Vec<Vec<Vec<usize>>> {
    let trimmed = with_evidence(takes, false, |evidence| {
        trim(evidence, &Vec::from_iter(calibrate(evidence).unwrap().progress.iter().map(Vec::as_slice)))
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
fn each_takeover_is_a_take_without_the_policys_frames() {
    let mut takes = record(RIG, 1, |_, take| (0..3).for_each(|_| take.pick()));
    let by_person = [5..12, 30..40];
    takes[0].interventions =
        (0..takes[0].len()).map(|frame| by_person.iter().any(|it| it.contains(&frame))).collect();
    assert_eq!(kept(&takes)[0], by_person.map(Vec::from_iter));
}
