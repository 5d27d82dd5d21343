//! The robots of LeRobot 0.7 that we can vouch for, and whether a recording has their joints.

use awr_stats::quantile;

use super::recording::{Recording, printable};

/// Every one of these robots' arms has these joints. The gripper runs from 0 to 100 in any units.
pub const ARM: [&str; 6] =
    ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"];

/// A target may lead its joint, in the usual frame, by this share of the widest joint's span,
const LEAD: f32 = 0.25;
/// or by this many degrees.
const SMALL_LEAD: f32 = 10.;

pub struct Robot {
    /// For `--robot.type`. `None` if the recording does not say which arm it is.
    pub name: Option<&'static str>,
    /// How its `robot_type` has begun in LeRobot's releases, in lower case and without `_` or `-`.
    recorded_as: &'static [&'static str],
    /// For each arm, what precedes its joints' names, and its options.
    pub arms: &'static [[&'static str; 2]],
    /// What follows the arms in a state or an action.
    base: &'static [&'static str],
    /// Its motors and cameras are opened by a program on the robot, which also sets the units.
    pub host: Option<&'static str>,
}

const ONE_ARM: Robot =
    Robot { name: None, recorded_as: &["unknown"], arms: &[["", ""]], base: &[], host: None };

const ROBOTS: [Robot; 7] = [
    Robot { name: Some("so100_follower"), recorded_as: &["so100"], ..ONE_ARM },
    // LeRobot records both as `so_follower`, which the option does not take, and drives them alike.
    Robot { name: Some("so101_follower"), recorded_as: &["so101", "sofollower"], ..ONE_ARM },
    Robot { name: Some("koch_follower"), recorded_as: &["koch"], ..ONE_ARM },
    Robot { name: Some("omx_follower"), recorded_as: &["omx"], ..ONE_ARM },
    Robot {
        name: Some("bi_so_follower"),
        recorded_as: &["biso"],
        arms: &[["left_", "left_arm_config."], ["right_", "right_arm_config."]],
        ..ONE_ARM
    },
    Robot {
        name: Some("lekiwi_client"),
        recorded_as: &["lekiwi"],
        arms: &[["arm_", ""]],
        base: &["x.vel", "y.vel", "theta.vel"],
        host: Some("lekiwi_host"),
    },
    ONE_ARM,
];

impl Robot {
    /// The robot whose joints the recording has, in its order. Otherwise, why not and what would mend it.
    pub fn of(recording: &Recording) -> Result<&'static Self, String> {
        let recorded = if recording.robot_type.trim().is_empty() { "unknown" } else { recording.robot_type };
        let plain = recorded.trim().to_lowercase().replace(['-', '_'], "");
        let robot =
            ROBOTS.iter().find(|robot| robot.recorded_as.iter().any(|start| plain.starts_with(start)));
        let Some(robot) = robot else {
            return Err(format!(
                "awr does not know the joints of a {recorded:?} robot, so it cannot check them. If the data is as \
                 your robot gives and takes it, give lerobot-rollout the --robot options that you recorded with."
            ));
        };
        let joints = robot.joints();
        for (kind, names) in [("action", recording.action_names), ("state", recording.state_names)] {
            // Before mid-2025 the names began with `main_` and had no `.pos`.
            let bare = |name: &String| {
                name.to_lowercase().trim_start_matches("main_").trim_end_matches(".pos").to_owned()
            };
            let found: Vec<_> = names.iter().map(bare).collect();
            if found == joints {
                continue;
            }
            let (found_list, list) = (printable(&found.join(", ")), joints.join(", "));
            return Err(if found.len() == joints.len() && joints.iter().all(|joint| found.contains(joint)) {
                format!(
                    "the {kind} has its joints in the order {found_list}. LeRobot goes by position, so joints would \
                     get each other's values. Put the dataset's columns in the order {list}, and train again."
                )
            } else {
                format!(
                    "the {kind} holds {found_list}, but {} has {list}. If those are the same joints, mend their names \
                     in meta/info.json; if not, record the robot's own joints.",
                    robot.name.unwrap_or("an SO-101 or its like")
                )
            });
        }
        Ok(robot)
    }

    fn joints(&self) -> Vec<String> {
        let arms = self.arms.iter().flat_map(|[prefix, _]| ARM.map(|joint| format!("{prefix}{joint}")));
        arms.chain(self.base.iter().map(|&name| name.into())).collect()
    }

    /// Refuses actions that are not positions to go to, such as moves, or positions in other units.
    pub fn check_targets(&self, recording: &Recording) -> Result<(), String> {
        let states = Vec::from_iter((0..self.arms.len() * ARM.len()).map(|joint| recording.states(joint)));
        let widest =
            states.iter().map(|joint| quantile(joint, 0.99) - quantile(joint, 0.01)).fold(0., f32::max);
        for (joint, (states, name)) in states.iter().zip(self.joints()).enumerate() {
            let leads =
                Vec::from_iter(states.iter().zip(recording.actions(joint)).map(|(at, to)| (to - at).abs()));
            let lead = quantile(&leads, 0.5);
            if lead > SMALL_LEAD.max(LEAD * widest) {
                return Err(format!(
                    "the actions of {name} are usually {lead:.0} away from its position, so they are not targets in \
                     the same units. LeRobot sends each action as a position: convert them to that, and train again."
                ));
            }
        }
        Ok(())
    }
}
