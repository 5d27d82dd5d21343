//! What a vision-language model is asked about how an episode ends, and about which frames.

use serde::Serialize;

use crate::{evidence::Demonstration, motion::motions};

/// The verbs of a task that is done once one thing lies on or in another.
const MOVES: [&str; 14] = [
    "put", "place", "stack", "drop", "set", "move", "insert", "push", "transfer", "lay", "pick", "grab",
    "grasp", "take",
];

/// The log-odds of "Yes" through one camera.
#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub camera: String,
    pub start: f32,
    /// The higher of those where the arm stops and where the recording does.
    pub end: f32,
}

/// The first frame and the last. Between them is the one where the arm has stopped, if that is earlier: after
/// it a hand may enter, or reset the scene. They depend on no other episode.
pub fn ending_frames(episode: &Demonstration, fps: f64) -> Vec<usize> {
    let settled = motions(&[*episode], fps)[0].settled(fps);
    // A second more shows the same scene.
    let is_apart = (episode.length - 1 - settled) as f64 >= fps;
    [Some(0), is_apart.then_some(settled), Some(episode.length - 1)].into_iter().flatten().collect()
}

/// A small model answers better about the goal's state than about the task.
pub fn ending_question(task: &str) -> String {
    let task = task.trim().trim_end_matches(['.', '!', ' ']);
    let question = goal_state(task).unwrap_or_else(|| format!("The task was: \"{task}\". Has it been done?"));
    format!("{question} Answer yes or no.")
}

fn goal_state(task: &str) -> Option<String> {
    let task = task.to_lowercase().replace(['_', ','], " ").replace(" on top of ", " on ");
    let words = Vec::from_iter(task.split_whitespace().filter(|&word| word != "up"));
    let (verb, words) = words.split_first()?;
    let relation = |word: &&str| match *word {
        "on" | "onto" => Some("on"),
        "in" | "into" | "inside" => Some("in"),
        _ => None,
    };
    let last = words.iter().rposition(|word| relation(word).is_some())?;
    let (before, place) = (&words[..last], &words[last + 1..]);
    let is_break = |word: &&str| ["and", "then", "from"].contains(word);
    let object = before.split(is_break).next()?;
    // "Pick the cube on the left" says where it lies now. "... and put it on the left" says where it goes.
    let is_put = |verb: &&str| MOVES[..10].contains(verb);
    let puts_object = match before.iter().rposition(is_break) {
        None => is_put(verb),
        Some(at) => matches!(&before[at + 1..], [verb] | [verb, "it"] if is_put(verb)),
    };
    let is_plain =
        |words: &[&str]| !words.is_empty() && !words.iter().any(|it| is_break(it) || relation(it).is_some());
    (MOVES.contains(verb) && puts_object && is_plain(object) && is_plain(place)).then(|| {
        format!("Is {} {} {}?", object.join(" "), relation(&words[last]).unwrap_or("on"), place.join(" "))
    })
}

#[cfg(test)]
mod tests {
    use super::ending_question;

    #[test]
    fn a_task_that_puts_one_thing_somewhere_is_asked_about_by_its_goal() {
        for (task, question) in [
            ("Put the red cube on the blue circle.", "Is the red cube on the blue circle?"),
            ("pick up the banana and place it into the bowl", "Is the banana in the bowl?"),
            ("Grab a pen from the table, then put it in the cup", "Is a pen in the cup?"),
            ("Stack the red cube on top of the green one", "Is the red cube on the green one?"),
        ] {
            assert_eq!(ending_question(task), format!("{question} Answer yes or no."));
        }
        for task in [
            "Fold the towel in half",
            "Pick up the cube on the left",
            "Put the cube in the box and close the lid",
            "Put the cup on the shelf and put the pen in the box",
            "Put on",
            "",
        ] {
            assert!(ending_question(task).starts_with(&format!("The task was: \"{task}\".")), "{task}");
        }
    }
}
