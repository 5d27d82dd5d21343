//! The signal check: does the model's curve follow the task, or only the video's length?

use std::fmt;

use awr_stats::mean;
use serde::Serialize;

use super::curve::Curve;

/// How many episodes are scored with their controls.
pub const PROBES: usize = 4;
/// How far above a control a real video must end, in nats.
const MARGIN: f32 = 0.5;
/// The share of probes that must do so.
const QUORUM: f32 = 0.75;
/// A probe that ends this many nats below the best is taken for a failed episode, and need not.
const FAILURE: f32 = 2.0;

/// An instruction that a video of `task` does not carry out.
pub fn wrong_instruction(task: &str) -> &'static str {
    let task = task.to_lowercase();
    if ["fold", "towel", "cloth"].iter().any(|word| task.contains(word)) {
        "Pour water from the kettle into the mug"
    } else {
        "Fold the towel in half"
    }
}

/// One episode scored four ways, on the same prefixes.
pub struct Probe {
    pub real: Curve,
    /// Its first frame, repeated.
    pub frozen: Curve,
    pub reversed: Curve,
    pub wrong_instruction: Curve,
}

#[derive(Clone, Debug, Serialize)]
pub struct SignalCheck {
    episodes: usize,
    /// The real videos, then the three controls.
    videos: [Summary; 4],
    sees_task: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Summary {
    video: &'static str,
    voc: f32,
    success_score: f32,
    /// In how many episodes the real video ends clearly higher.
    beaten: usize,
}

impl SignalCheck {
    pub fn new(probes: &[Probe]) -> Self {
        let best = probes.iter().map(|probe| probe.real.success_score()).fold(f32::MIN, f32::max);
        let good = Vec::from_iter(probes.iter().filter(|probe| probe.real.success_score() > best - FAILURE));
        let summary = |video, curve: fn(&Probe) -> &Curve| {
            let average = |of: fn(&Curve) -> f32| mean(&probes.iter().map(curve).map(of).collect::<Vec<_>>());
            let beaten = |probe: &&Probe| probe.real.success_score() > curve(probe).success_score() + MARGIN;
            Summary {
                video,
                voc: average(Curve::voc),
                success_score: average(Curve::success_score),
                beaten: probes.iter().filter(beaten).count(),
            }
        };
        let videos = [
            summary("real", |probe| &probe.real),
            summary("frozen", |probe| &probe.frozen),
            summary("reversed", |probe| &probe.reversed),
            summary("wrong instruction", |probe| &probe.wrong_instruction),
        ];
        let quorum = QUORUM * good.len() as f32;
        let rises = mean(&Vec::from_iter(good.iter().map(|probe| probe.real.voc()))) > 0.0;
        let sees_task = rises && videos[1..].iter().all(|control| control.beaten as f32 >= quorum);
        Self { episodes: probes.len(), videos, sees_task }
    }

    pub fn sees_task(&self) -> bool {
        self.sees_task
    }
}

impl fmt::Display for SignalCheck {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{:<18} {:>5}  {:>11}  real ends {MARGIN} higher", "Signal check", "VOC", "final log p")?;
        for (row, Summary { video, voc, success_score, beaten }) in self.videos.iter().enumerate() {
            write!(f, "{video:<18} {voc:>5.2}  {success_score:>11.2}")?;
            if row > 0 {
                write!(f, "  in {beaten} of {}", self.episodes)?;
            }
            writeln!(f)?;
        }
        writeln!(f, "(VOC is how steadily a score rises with time, from -1 to 1.)")?;
        f.write_str(if self.sees_task {
            "The model's progress scores follow the task: real videos end well above frozen, reversed and \
             wrongly described ones."
        } else {
            "The model's progress scores are much the same for a frozen, reversed or wrongly described video, so \
             they are not used. Progress comes from comparing your episodes instead; you need do nothing."
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    fn rising_to(end: f32) -> Curve {
        Curve::new((0..15).collect(), (0..15).map(|k| -20.0 + (end + 20.0) * k as f32 / 14.0).collect())
            .unwrap()
    }

    fn probe([real, frozen, reversed, wrong_instruction]: [Curve; 4]) -> Probe {
        Probe { real, frozen, reversed, wrong_instruction }
    }

    fn passes(ends: &[[f32; 4]]) -> bool {
        SignalCheck::new(&ends.iter().map(|ends| probe(ends.map(rising_to))).collect::<Vec<_>>()).sees_task()
    }

    #[test]
    fn a_clock_fails_whatever_its_voc() {
        let check = SignalCheck::new(&[probe([-2.0, -2.1, -1.9, -2.2].map(rising_to))]);
        assert!(!check.sees_task());
        assert!(check.videos.iter().all(|video| video.voc == 1.0));
        assert!(check.to_string().contains("are not used"));
    }

    #[test]
    fn every_control_must_be_beaten_but_episodes_may_have_failed() {
        let (seen, failed) = ([-0.1, -9.0, -6.0, -12.0], [-9.0, -9.0, -8.0, -12.0]);
        assert!(passes(&[seen, seen, failed, seen]));
        assert!(passes(&[failed, failed, failed, seen]));
        assert!(!passes(&[seen, [-0.2, -0.3, -6.0, -12.0], [-1.0, -0.9, -6.0, -12.0], seen]));
        assert!(!passes(&[[-0.1, -9.0, -0.1, -12.0]; 4]), "any motion pleases it");
        assert!(!passes(&[[-0.1, -9.0, -6.0, -0.1]; 4]), "it ignores the instruction");
        assert!(!passes(&[]));
    }

    #[test]
    fn noise_seldom_passes() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut noise = || {
            Curve::new((0..15).collect(), (0..15).map(|_| random.random_range(-6.0..-2.0)).collect()).unwrap()
        };
        let mut trial = || [(); PROBES].map(|()| probe([(); 4].map(|()| noise())));
        assert!((0..500).filter(|_| SignalCheck::new(&trial()).sees_task()).count() <= 10);
    }
}
