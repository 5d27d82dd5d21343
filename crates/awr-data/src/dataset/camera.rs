//! A dataset's cameras, and which of them to judge an episode by.

/// Words in the names of cameras that move with the arm or feel rather than see.
const ON_THE_ARM: [&str; 9] = ["wrist", "hand", "gripper", "arm", "eef", "ee", "effector", "tool", "tactile"];
/// Words in the names of cameras that watch the workspace, the likeliest first.
const ON_THE_SCENE: [&str; 14] = [
    "front",
    "top",
    "high",
    "overhead",
    "scene",
    "main",
    "base",
    "agentview",
    "exterior",
    "external",
    "head",
    "side",
    "laptop",
    "phone",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Camera {
    /// Its feature name, such as `observation.images.front`.
    pub key: String,
    pub height: usize,
    pub width: usize,
    pub is_depth: bool,
    /// Otherwise its images are in the rows.
    pub(super) is_video: bool,
    pub(super) has_files: bool,
}

impl Camera {
    /// As far as its name tells.
    pub fn is_on_the_arm(&self) -> bool {
        self.rank().0
    }

    /// Lower is more likely to show the whole scene.
    pub(super) fn rank(&self) -> (bool, usize) {
        let key = self.key.to_lowercase();
        let words: Vec<_> = key.split(|c: char| !c.is_alphabetic()).collect();
        // A short word counts only alone, or `ee` would be found in `green`.
        let has = |word: &&str| if word.len() > 3 { key.contains(word) } else { words.contains(word) };
        (ON_THE_ARM.iter().any(has), ON_THE_SCENE.iter().position(has).unwrap_or(usize::MAX))
    }
}
