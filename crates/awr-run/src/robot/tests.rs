use awr_core::Array2;
use awr_policy::{Camera, Evaluation, PolicySettings};

use super::{
    instructions::Rollout,
    recording::{Motion, Recording},
    robots::ARM,
};

/// Forty frames of one arm, from motor ticks near the middle of the range. The gripper opens from 0 to 60.
fn episode(reading: impl Fn(f64, f64) -> f64) -> Array2 {
    let value = |i: usize| match i % 6 {
        5 => (i / 4) as f32,
        joint => reading((1500 + i * i % 997) as f64, joint as f64) as f32,
    };
    Array2 { width: 6, values: (0..240).map(value).collect() }
}

fn degrees() -> Array2 {
    episode(|tick, joint| (tick - 2040.5 - joint / 2.) * 360. / 4095.)
}

fn percent() -> Array2 {
    episode(|tick, joint| (tick - 800.) / (2400. + 37. * joint) * 200. - 100.)
}

/// On no grid, as a simulator's readings are.
fn smooth(peak: f64) -> Array2 {
    episode(|tick, _| peak * tick.sin())
}

fn beside(parts: &[Array2]) -> Array2 {
    let values = (0..40).flat_map(|row| parts.iter().flat_map(move |part| part.row(row))).copied().collect();
    Array2 { width: parts.iter().map(|part| part.width).sum(), values }
}

fn names(prefixes: &[&str]) -> Vec<String> {
    prefixes.iter().flat_map(|prefix| ARM.map(|joint| format!("{prefix}{joint}.pos"))).collect()
}

struct Case {
    robot_type: &'static str,
    names: Vec<String>,
    states: Vec<Array2>,
    action: fn(usize, f32) -> f32,
    policy: &'static str,
    errors: [f32; 2],
}

fn so101(states: &[Array2]) -> Case {
    let (names, states) = (names(&[""]), states.to_vec());
    Case {
        robot_type: "so_follower",
        names,
        states,
        action: |_, at| at + 2.,
        policy: "smolvla",
        errors: [0.3, 0.9],
    }
}

impl Case {
    fn text(&self) -> String {
        let motion = |(id, state): (usize, &Array2)| {
            let values = state.values.iter().enumerate().map(|(i, &at)| (self.action)(i % 6, at)).collect();
            Motion { name: id.into(), state: state.clone(), action: Array2 { width: state.width, values } }
        };
        let (robot_type, names, episodes) =
            (self.robot_type, &self.names, self.states.iter().enumerate().map(motion).collect());
        let recording = Recording { robot_type, state_names: names, action_names: names, episodes };
        let camera =
            |name: &str, height| Camera { name: format!("observation.images.{name}"), height, width: 640 };
        let rollout = Rollout {
            task: "Say no: #1",
            tasks: 1,
            seconds: 20.,
            cameras: &[camera("wrist", 480), camera("top", 360)],
            fps: 30.,
            policy: PolicySettings::new(self.policy, &().into()).unwrap().info(),
            reads_environment: false,
            policies: "policies".as_ref(),
        };
        let evaluation = Evaluation {
            frames: 128,
            on_training_episodes: false,
            mean_action_error: 0.658,
            holding_still_error: 0.5,
            errors: self.errors.into(),
            shares_in_motion: vec![1.; 2],
        };
        rollout.describe(&recording, &["bc", "calibrated"], &evaluation).unwrap()
    }

    #[track_caller]
    fn says(&self, has_command: bool, words: &str) {
        let text = self.text();
        let commands = text.matches("\n  lerobot-rollout").count() + text.matches("\n  awr serve").count();
        assert!(commands == usize::from(has_command) && text.contains(words), "{text}");
        assert_eq!(text.contains("awr compare trials.csv --blank --policies bc "), has_command, "{text}");
    }
}

#[test]
fn only_a_policy_that_has_learned_gets_a_command() {
    for policy in ["smolvla", "compact"] {
        let case = |errors| Case { errors, policy, ..so101(&[degrees()]) };
        case([0.39, 0.989]).says(true, "No command for calibrated (0.989)");
        // Well below the mean action's error, but hardly below that of holding still.
        case([0.41, 0.989]).says(false, "No command for bc (0.410), calibrated (0.989)");
    }
}

#[test]
fn the_grid_tells_units_apart_within_the_same_range() {
    so101(&[degrees(), smooth(90.)]).says(true, "--robot.use_degrees=true \\");
    so101(&[percent()]).says(true, "--robot.use_degrees=false \\");
    so101(&[episode(|tick, _| tick / 2048. * 180.)]).says(false, "degrees from the outstretched pose");
}

#[test]
fn without_a_grid_the_reach_decides_and_one_glitch_does_not() {
    let mut glitched = smooth(90.);
    glitched.values[182] = 2700.8;
    so101(&[smooth(90.), glitched, episode(|_, _| 0.)]).says(true, "use_degrees=\"${USE_DEGREES:?}\"");
    so101(&[smooth(90.), smooth(110.)]).says(true, "--robot.use_degrees=true \\");
    so101(&[smooth(1.6)]).says(false, "look like radians");
    so101(&[smooth(250.)]).says(false, "outstretched");
    so101(&[episode(|tick, _| tick)]).says(false, "raw ticks");
}

#[test]
fn mixtures_name_their_episodes() {
    so101(&[degrees(), percent(), degrees()])
        .says(false, "degrees in episodes 0,2; -100 to 100 in episodes 1");
    so101(&[smooth(90.), smooth(1.6)]).says(false, "radians, or -1 to 1 in episodes 1");
    so101(&[smooth(170.), smooth(90.)]).says(true, "but 1 stay within 100");
}

#[test]
fn actions_must_be_targets_in_the_units_of_the_state() {
    let case = |action| Case { action, ..so101(&[smooth(90.)]) };
    case(|joint, at| if joint < 5 { at / 50. } else { at })
        .says(false, "actions of shoulder_pan are usually");
    case(|joint, at| if joint < 5 { at } else { at / 60. }).says(false, "the gripper runs from 0.02 to 0.98");
}

#[test]
fn joints_must_be_the_robots_own_in_its_order() {
    let case = |robot_type, names| Case { robot_type, names, ..so101(&[degrees()]) };
    let mut sorted = names(&[""]);
    sorted.sort();
    case("so101_follower", sorted).says(false, "in the order elbow_flex, gripper,");
    let pose = ["x", "y", "z", "roll", "pitch", "yaw"].map(String::from).to_vec();
    case("so100", pose).says(false, "holds x, y, z, roll, pitch, yaw, but so100_follower has shoulder_pan");
    case("cr5", names(&[""])).says(false, "`awr serve policies/bc` answers in the dataset's units");
    case("so100", ARM.map(|joint| format!("main_{joint}")).into()).says(true, "--robot.type=so100_follower");
    case("", names(&[""])).says(true, "--robot.type=\"${ROBOT_TYPE:?}\"");
    let two = |right| Case {
        states: vec![beside(&[degrees(), right])],
        ..case("bi_so_follower", names(&["left_", "right_"]))
    };
    two(degrees()).says(true, "Likely units: degrees");
    two(percent()).says(false, "mixes units");
}

/// `scripts/parity robots` has LeRobot parse that file.
#[test]
fn each_robot_gets_the_command_that_lerobot_has_parsed() {
    let base = Array2 { width: 3, values: vec![0.1; 120] };
    let wheeled = [names(&["arm_"]), ["x.vel", "y.vel", "theta.vel"].map(String::from).into()].concat();
    let cases = [
        ("so_follower", names(&[""]), degrees()),
        ("so100", names(&[""]), percent()),
        ("koch_follower", names(&[""]), percent()),
        ("omx_follower", names(&[""]), smooth(90.)),
        ("bi_so_follower", names(&["left_", "right_"]), beside(&[percent(), percent()])),
        ("lekiwi_client", wheeled, beside(&[degrees(), base])),
    ];
    let command = |(robot_type, names, state)| {
        let text = Case { robot_type, names, ..so101(&[state]) }.text();
        text.split("\n\n").find(|part| part.starts_with("  lerobot-rollout")).expect(&text).to_owned() + "\n"
    };
    let commands = cases.map(command).concat();
    assert!(commands == include_str!("../../../../tests/data/rollout-commands.txt"), "\n{commands}");
}
